"""The `Study` keywords and command-line flags that correspond to splitters' settings."""

import shlex
from typing import Any

from cv_schemes.setting_names import format_keyword

STUDY_KEYWORDS = {"n_splits": "folds", "n_repeats": "repeats", "random_state": "seed"}
# Settings whose value is a list of column names, and the splitters that they declare.
SPLITTER_NAMES = {"group": "GroupFolds", "time": "TimeFolds", "coords": "SpatialFolds"}
FLAG_NAMES = {
    **STUDY_KEYWORDS,
    "n_clusters": "clusters",
    "hold_out": "dyad-unit",
    "mode": "time-mode",
    **{
        name: name.replace("_", "-")
        for name in (
            *("gap", "horizon", "window", "label_end", "block_size", "buffer", "hops"),
            *("stratify", "seed", "holdout", "max_terms", "n_trees", "splits"),
            *("scheme", "max_distance"),
        )
    },
}


def format_study_keyword(name: str, value: Any = None) -> str:
    """Format a setting as a keyword of `Study` if it has one, else of the splitter."""
    if name == "targets" and isinstance(value, list):
        return f"MatchedFolds({tuple(value)!r}, targets)"
    if name in SPLITTER_NAMES and isinstance(value, list):
        if name == "time" and len(value) > 1:
            return f"TimeFolds on one date column built from {', '.join(value)}"
        return f"{SPLITTER_NAMES[name]}({value[0] if len(value) == 1 else tuple(value)!r})"
    return format_keyword(STUDY_KEYWORDS.get(name, name), value)


def format_flag(name: str, value: Any = None) -> str:
    """Format a setting as a command-line flag, if one sets it.

    >>> format_flag("n_splits", 3), format_flag("geographic", False)
    ('--folds 3', '--planar')
    """
    if name in SPLITTER_NAMES and isinstance(value, list):
        return f"--{name} {shlex.quote(','.join(value))}"
    if name == "targets" and isinstance(value, list):
        return f"{format_flag('coords', value)} --targets FILE"
    if name == "geographic" and value is not None:
        return "--geographic" if value else "--planar"
    if name not in FLAG_NAMES:
        return format_keyword(name, value)
    return f"--{FLAG_NAMES[name]}" + ("" if value is None else f" {value}")


def format_table_key(name: str, value: Any = None) -> str:
    """Format a setting for a command whose study file has `[[dependence]]` tables.

    Only the flags in `STUDY_KEYWORDS` override the keys of those tables.
    """
    is_declaration = name in (*SPLITTER_NAMES, "targets") and isinstance(value, list)
    if is_declaration or name in (*STUDY_KEYWORDS, "scheme", "max_distance"):
        return format_flag(name, value)
    is_boolean = isinstance(value, bool)
    return f"{name}={str(value).lower()}" if is_boolean else format_keyword(name, value)
