"""The coordinates of a study's rows and of its targets."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from cv_schemes.errors import InputError, WorkbenchWarning, require_names
from cv_schemes.splitters import Splitter
from cv_schemes.splitters.geometry import check_coords, has_geographic_names
from cv_schemes.splitters.spatial import LocatedSplitter
from workbench.reading import as_number, match_names, read
from workbench.reading.coordinates import CoordinateColumns, Geometry, parse_crs
from workbench.reading.options import as_list
from workbench.study.config import StudyConfig

OTHER_DECLARATIONS = ("group", "time", "node", "dyad", "dependence")
SPATIAL_OPTIONS = ("geographic", "block_size", "buffer", "clusters", "targets")


def resolve_coordinates(config: StudyConfig, table: pd.DataFrame) -> StudyConfig:
    """Complete the spatial options of `config` from the geometry or the `crs` of `table`.

    The geometry gives `coords` if those are "geometry", if a spatial option needs them, or if no
    dependence is declared.
    """
    geometry = Geometry.from_frame(table)
    if geometry is None:
        is_unset = config.coords and config.geographic is None
        if is_unset and config.crs and parse_crs(config.crs).is_geographic:
            return replace(config, geographic=True)
        return config
    is_spatial = config.get_values(SPATIAL_OPTIONS) or config.scheme == "space"
    is_implied = not config.coords and (is_spatial or not config.get_values(OTHER_DECLARATIONS))
    if is_implied or config.coords == "geometry":
        return replace(config, coords=list(geometry.columns))
    names = as_list(config.coords)
    if absent := [name for name in names if name not in match_names(table, names)]:
        raise InputError(
            f"There is no column {absent[0]!r}. For the file's geometry, give "
            f"--coords {','.join(geometry.columns)}."
        )
    return config


def find_locations(
    table: pd.DataFrame, X: pd.DataFrame, dependence: Sequence[Splitter]
) -> tuple[list[str], bool] | None:
    """Return a study's coordinate columns and whether they are degrees, or None if it has none.

    They are those of a spatial splitter in `dependence`, which `X` holds, or else the geometry
    of the input `table`.
    """
    for splitter in dependence:
        if isinstance(splitter, LocatedSplitter):
            return splitter.columns, splitter.read_locations(X).geographic
    geometry = Geometry.from_frame(table)
    return (list(geometry.columns), geometry.crs is not None) if geometry else None


def read_targets(
    path: str,
    table: pd.DataFrame,
    coords: Sequence[str],
    geographic: bool | None,
    layer: str | None = None,
) -> pd.DataFrame:
    """Read the locations to be predicted, in the coordinate system of the study's rows.

    Parameters
    ----------
    path : str
        A file with a geometry, with the columns `coords`, or with only two columns.
    table : DataFrame
        The study's rows.
    coords : pair of str
    geographic : bool or None
        As for `SpatialFolds`.
    layer : str, optional
        The layer of a GIS file.

    Returns
    -------
    DataFrame
        The columns `coords`.
    """
    check_coords(coords, geographic)
    targets = match_names(read(path, layer=layer), coords)
    if geometry := Geometry.from_frame(targets):
        is_empty = targets[geometry.columns[0]].isna()
        table = match_names(table, coords)
        require_names(coords, table, "column")
        geographic = has_geographic_names(coords) if geographic is None else geographic
        targets.attrs["notes"] = []  # They are about columns that the study does not show.
        targets = CoordinateColumns.from_frame(table, coords, geographic).locate_rows(targets)
        notes = targets.attrs["notes"]
        if is_empty.any():
            notes.append(f"Targets with an empty geometry are dropped: {is_empty.sum():,}.")
        for note in notes:
            warnings.warn(note, WorkbenchWarning, stacklevel=2)
        targets = targets[~is_empty]
    is_unnamed = targets.shape[1] == 2 and not set(coords) & set(targets)
    require_names(names := list(targets if is_unnamed else coords), targets, f"column in {path}:")
    return pd.DataFrame(dict(zip(coords, (as_number(targets, n) for n in names), strict=True)))
