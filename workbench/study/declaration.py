"""The splitters that a study's flags or file declare."""

import inspect
from typing import Any

import pandas as pd

from cv_schemes import splitters
from cv_schemes.errors import InputError, require_names
from cv_schemes.splitters import Splitter
from workbench.reading import match_names, read_edges
from workbench.reading.options import as_list
from workbench.study.config import StudyConfig, format_key
from workbench.study.locations import read_targets
from workbench.study.time_parts import join_time_parts

SPLITTER_CLASSES = {
    name: kind
    for name, kind in vars(splitters).items()
    if inspect.isclass(kind) and issubclass(kind, Splitter) and kind is not Splitter
}
DEPENDENT_OPTIONS = {
    "time": ("time_mode", "gap", "horizon", "window", "label_end"),
    "coords": ("geographic", "block_size", "buffer", "clusters", "targets"),
    "targets": ("targets_layer",),
    "dyad": ("dyad_unit",),
    "edges": ("node", "hops"),
    "node": ("edges",),
}


def declare_dependence(
    config: StudyConfig, table: pd.DataFrame, edges: pd.DataFrame | None
) -> tuple[pd.DataFrame, list[Splitter]]:
    """Build the splitters that flags and ``[[dependence]]`` tables declare.

    Parameters
    ----------
    config : StudyConfig
    table : DataFrame
    edges : DataFrame or None
        Used in place of the file `config.edges`.

    Returns
    -------
    table : DataFrame
        With a joined column if `config.time` names several.
    splitters : list of Splitter
    """
    _validate_dependent_options(config, edges is not None)
    groups = [config.group] if isinstance(config.group, str) else config.group or []
    declared: list[Splitter] = []
    for names in (_parse_column_names(group, table) for group in groups):
        group = names[0] if len(names) == 1 else names
        declared.append(splitters.GroupFolds(group, stratify=config.stratify))
    if config.stratify and not groups:
        declared.append(splitters.RandomFolds(stratify=config.stratify))
    if config.time:
        names = _parse_column_names(config.time, table)
        time = ",".join(names)
        if len(names) > 1:
            table = match_names(table, names)
            table = table.assign(**{time: join_time_parts(table, names)})
        spans = config.get_values(DEPENDENT_OPTIONS["time"][1:])
        declared.append(splitters.TimeFolds(time, config.time_mode or "forward", **spans))
    if config.coords:
        coords = _parse_column_pair("coords", config.coords, table)
        if config.targets:
            targets = read_targets(
                config.targets, table, coords, config.geographic, config.targets_layer
            )
            declared.append(splitters.MatchedFolds(coords, targets, geographic=config.geographic))
        sizes = config.get_values(("geographic", "block_size", "buffer"))
        if config.clusters is not None:
            sizes |= {"method": "clusters", "n_clusters": config.clusters}
        declared.append(splitters.SpatialFolds(coords, **sizes))
    if config.node:
        graph = read_edges(config.edges) if edges is None else edges
        declared.append(splitters.NetworkFolds(config.node, graph, **config.get_values(("hops",))))
    if config.dyad:
        endpoints = _parse_column_pair("dyad", config.dyad, table)
        declared.append(splitters.DyadFolds(*endpoints, config.dyad_unit or "pairs"))
    return table, declared + [_build_splitter(keys, table) for keys in config.dependence or []]


def _build_splitter(keys: dict[str, Any], table: pd.DataFrame) -> Splitter:
    """A splitter from a `[[dependence]]` table: its `kind`, and its constructor's arguments."""
    keys = dict(keys)
    require_names([kind := str(keys.pop("kind", ""))], SPLITTER_CLASSES, "kind of dependence")
    require_names(keys, inspect.signature(SPLITTER_CLASSES[kind]).parameters, f"{kind} setting")
    keys |= {
        name: _build_splitter(part, table) for name, part in keys.items() if isinstance(part, dict)
    }
    try:
        if "graph" in keys:
            keys["graph"] = read_edges(keys["graph"])
        if "targets" in keys and "coords" in keys:
            keys["targets"] = read_targets(
                keys["targets"], table, keys["coords"], keys.get("geographic")
            )
        return SPLITTER_CLASSES[kind](**keys)
    except TypeError as error:
        raise InputError(f"The study file's {kind} is incomplete or mistyped: {error}.") from error


def _parse_column_names(value: str | list[str], table: pd.DataFrame) -> list[str]:
    """Split `value` at commas, unless it is itself the name of a column."""
    return [value] if isinstance(value, str) and value in table else as_list(value)


def _parse_column_pair(flag: str, value: str | list[str], table: pd.DataFrame) -> tuple[str, str]:
    names = _parse_column_names(value, table)
    if len(names) != 2:
        raise InputError(f"--{flag} is {value!r}. Give two columns, with a comma between them.")
    return names[0], names[1]


def _validate_dependent_options(config: StudyConfig, has_edges: bool) -> None:
    for required, dependents in DEPENDENT_OPTIONS.items():
        if getattr(config, required) is None and not (required == "edges" and has_edges):
            for name in config.get_values(dependents):
                raise InputError(f"--{format_key(name)} needs --{required}. Add it.")
