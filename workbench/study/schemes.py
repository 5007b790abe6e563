"""A study's named schemes and their outer splits, from the declared dependence."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.dependence.registry import DEPENDENCE_CLASSES
from cv_schemes.dependence.units import is_nested
from cv_schemes.errors import InputError, require_names
from cv_schemes.setting_names import use_setting_formatter
from cv_schemes.splitters import CrossedFolds, InfeasibleSplitError, RandomFolds, Splitter
from cv_schemes.splitters.remedies import Remedy, format_remedies
from cv_schemes.typing import IndexArray, Split
from workbench.study.config import StudyConfig
from workbench.study.setting_names import STUDY_KEYWORDS, format_study_keyword

MAX_FOLD_ENTRY_COUNT = 200_000_000
MAX_SPLIT_COUNT = 20_000
# How to declare each scheme, on the command line and in Python, in order of precedence.
DECLARATIONS = {
    "random": ("", ""),
    **{name: (cls.flag, cls.splitter_class_name) for name, cls in DEPENDENCE_CLASSES.items()},
    "crossed": ("two kinds of dependence, such as --group and --time", "two splitters"),
}


@dataclass(frozen=True)
class SchemeSet:
    """The cross-validation schemes of a study.

    Attributes
    ----------
    dependence : list of Splitter
        What intervals and tests follow.
    splitters : dict of str to Splitter
        The schemes by name, shuffled folds first.
    primary_name : str
        The scheme of the headline scores and of tuning.
    block_note : str or None
        How the size of spatial blocks was chosen.
    splits : dict of str to list of (train, test)
    warnings : tuple of str
    """

    dependence: list[Splitter]
    splitters: dict[str, Splitter]
    primary_name: str
    block_note: str | None
    splits: dict[str, list[Split]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @use_setting_formatter(format_study_keyword)
    def split_rows(self, X: pd.DataFrame, outcome_sources: IndexArray | None = None) -> SchemeSet:
        """Return a copy with the outer splits of `X`. Infeasible secondary schemes are dropped.

        Parameters
        ----------
        X : DataFrame
        outcome_sources : ndarray of int, optional
            See `Dataset`. Only shuffled folds train on rows that hold a test outcome.

        Returns
        -------
        SchemeSet
        """
        schemes, primary_name = self.splitters, self.primary_name
        feasible, splits = {}, {}
        warnings: list[str] = []
        for name in dict.fromkeys([primary_name, *schemes]):
            try:
                cv, pairs = _build_splits(schemes[name], X, warnings)
                if outcome_sources is not None and not cv.is_shuffled:
                    pairs = _purge_scheme(name, pairs, outcome_sources, warnings)
                feasible[name], splits[name] = cv, pairs
            except InfeasibleSplitError as error:
                remedies = [r for r in error.remedies if self._is_valid_remedy(r, X)]
                study_error = InfeasibleSplitError(error.problem, remedies)
                if name in (primary_name, "random"):
                    raise study_error from None
                warnings.append(f"The {name} scheme is not compared. {study_error}")
        feasible = {name: feasible[name] for name in schemes if name in feasible}
        return replace(self, splitters=feasible, splits=splits, warnings=tuple(warnings))

    def _is_valid_remedy(self, remedy: Remedy, X: pd.DataFrame) -> bool:
        """Whether the study accepts `remedy`, whose `Study` keywords apply to every scheme."""
        if not remedy.keys() & STUDY_KEYWORDS.keys():
            return True
        schemes, primary_name = self.splitters, self.primary_name
        try:
            changed = {n: cv.apply_remedy(remedy) for n, cv in schemes.items() if n != "random"}
        except InputError:
            return False
        return primary_name not in changed or changed[primary_name].count_min_training_rows(X) > 0


def _get_overrides(config: StudyConfig) -> dict[str, Any]:
    values = config.get_values(STUDY_KEYWORDS.values())
    return {name: values[key] for name, key in STUDY_KEYWORDS.items() if key in values}


@use_setting_formatter(format_study_keyword)
def apply_overrides(dependence: Any, config: StudyConfig) -> list[Splitter]:
    """Apply a study's `folds`, `repeats` and `seed` to the declared splitters.

    Parameters
    ----------
    dependence : Splitter, list of Splitter or None
    config : StudyConfig

    Returns
    -------
    list of Splitter
    """
    if not isinstance(dependence, list | tuple):
        dependence = [] if dependence is None else [dependence]
    for splitter in dependence:
        if not isinstance(splitter, Splitter):
            raise InputError(
                f"dependence holds {splitter!r}. Use splitters from cv_schemes, such as "
                "[GroupFolds('school')]."
            )
    return [splitter.apply_remedy(_get_overrides(config)) for splitter in dependence]


@use_setting_formatter(format_study_keyword)
def name_schemes(
    dependence: Sequence[Splitter], X: pd.DataFrame, config: StudyConfig
) -> tuple[dict[str, Splitter], str]:
    """Name every scheme to compare, and choose the primary one.

    Parameters
    ----------
    dependence : list of Splitter
    X : DataFrame
        Holds the splitters' columns.
    config : StudyConfig

    Returns
    -------
    schemes : dict of str to Splitter
        Shuffled folds first.
    primary_name : str
    """
    requested, overrides = config.scheme, _get_overrides(config)
    declared: dict[str, Splitter] = {}
    for splitter in sorted(dependence, key=lambda cv: list(DECLARATIONS).index(cv.name)):
        name = splitter.name
        declared[f"{name}:{','.join(splitter.columns)}" if name in declared else name] = splitter
    is_requested = requested == "crossed"
    if "crossed" not in declared and (pair := _find_pair_to_cross(declared, X, is_requested)):
        declared["crossed"] = CrossedFolds(*pair)
    primary_name = requested or next((name for name in declared if name != "random"), "random")
    counts = [overrides.get("n_splits"), getattr(declared.get(primary_name), "n_splits", None), 5]
    count = next(count for count in counts if isinstance(count, int) and count > 1)
    # folds="loo" applies to shuffled folds only if they are the primary scheme.
    shuffled_overrides: dict[str, Any] = {} if primary_name == "random" else {"n_splits": count}
    schemes = {"random": RandomFolds(**overrides | shuffled_overrides)} | declared
    require_names([primary_name], dict.fromkeys([*DECLARATIONS, *schemes]), "scheme")
    if primary_name not in schemes:
        flag, class_name = DECLARATIONS[primary_name]
        raise InputError(
            f"The scheme {primary_name!r} needs {flag}. Declare that too; in Python, add "
            f"{class_name} to dependence."
        )
    return schemes, primary_name


def _find_pair_to_cross(
    declared: dict[str, Splitter], X: pd.DataFrame, is_requested: bool
) -> tuple[Splitter, Splitter] | None:
    """Return the first two declarations if `is_requested`, else two non-nested groupings."""
    sources = [s for s in declared.values() if s.is_auto_crossable]
    for first, second in combinations(sources, 2):
        if is_requested:
            return first, second
        kinds = (DEPENDENCE_CLASSES.get(splitter.name) for splitter in (first, second))
        if all(kind and kind.is_grouping for kind in kinds):
            complete = X.dropna(subset=first.columns + second.columns)
            a, b = first.units(complete), second.units(complete)
            if not is_nested(a, b) and not is_nested(b, a):
                return first, second
    return None


def _check_split_count(cv: Splitter, X: pd.DataFrame) -> None:
    limit = min(MAX_SPLIT_COUNT, MAX_FOLD_ENTRY_COUNT // len(X))
    count = cv.get_n_splits(X)
    if count <= limit:
        return
    single = cv.apply_remedy({"n_repeats": 1})
    single_count = single.get_n_splits(X)
    remedy: Remedy = {"n_repeats": 1} if single_count < count else {}
    if single_count <= limit:
        remedy["n_repeats"] = int((limit / single_count) ** (1 / cv.part_count))
    else:
        for fold_count in (5, 4, 3, 2):
            remedy["n_splits"] = fold_count
            changed = cv.apply_remedy(remedy)
            if changed.count_min_training_rows(X) and changed.get_n_splits(X) <= limit:
                break
    raise InputError(
        f"{count:,} splits of {len(X):,} rows are too many: a scheme may have {MAX_SPLIT_COUNT:,} "
        f"splits, and splits times rows may be {MAX_FOLD_ENTRY_COUNT:,} at most. "
        + format_remedies([remedy])
    )


def purge_lagged_outcomes(splits: list[Split], sources: IndexArray) -> list[Split]:
    """Remove the training rows whose `sources` (see `Dataset`) include a test row."""
    return [(train[~np.isin(sources[train], test).any(axis=1)], test) for train, test in splits]


def _purge_scheme(
    name: str, splits: list[Split], sources: IndexArray, warnings: list[str]
) -> list[Split]:
    """Remove the training rows that have the outcome of a test row as a predictor."""
    purged = purge_lagged_outcomes(splits, sources)
    if min(len(train) for train, _ in purged) < 2:
        raise InfeasibleSplitError(
            f"In one of the {name} folds, the training rows hold test outcomes as their lags. "
            "Use fewer lags of the outcome, or forward time folds."
        )
    if count := max(len(old[0]) - len(new[0]) for old, new in zip(splits, purged, strict=True)):
        warnings.append(
            f"Each of the {name} folds leaves out up to {count:,} training rows, whose lag is the "
            "outcome of a test row."
        )
    return purged


def _build_splits(
    cv: Splitter, X: pd.DataFrame, warnings: list[str]
) -> tuple[Splitter, list[Split]]:
    _check_split_count(cv, X)
    try:
        return cv, list(cv.split(X))
    except InfeasibleSplitError:
        if (fallback := cv.make_fallback()) is None:
            raise
    splitter, warning = fallback
    splitter_and_splits = _build_splits(splitter, X, warnings)
    warnings.append(warning)
    return splitter_and_splits
