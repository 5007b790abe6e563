"""Coordinate columns from geometries, and their conversion between coordinate systems."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray
from workbench.reading.columns import as_number
from workbench.reading.labels import compute_name_keys
from workbench.reading.notes import add_note, format_count
from workbench.reading.options import ReadOptions

WGS84 = "EPSG:4326"
# About 10 cm in degrees: attributes this near to the geometry are a copy of it.
COPY_TOLERANCE = 1e-6
# As a fraction of the extent. It allows for rounding, and for another choice of a polygon's centre.
MATCH_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Geometry:
    """Where a table holds the centroids of its geometries. It is kept in ``attrs["geometry"]``.

    Parameters
    ----------
    columns : pair of str
        Longitude and latitude in WGS 84 or, without `crs`, the coordinates as stored.
    crs : str or None
        The coordinate system in which the geometries were stored.
    """

    columns: tuple[str, str]
    crs: str | None

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> Geometry | None:
        """Return the geometry of `table`, or None if it has none or its columns were removed."""
        geometry = table.attrs.get("geometry")
        return cls(**geometry) if geometry and {*geometry["columns"]} <= {*table} else None

    def get_points(self, table: pd.DataFrame, crs: str | None) -> FloatArray:
        """Return the (n, 2) centroids in `crs`. If either system is unknown, they are as stored."""
        points = table[list(self.columns)].to_numpy(dtype=float, na_value=np.nan)
        return transform_points(points, WGS84, crs or self.crs) if self.crs else points


@dataclass(frozen=True)
class CoordinateColumns:
    """A study's coordinates, which other tables must match. The fields are keys of models.json.

    Parameters
    ----------
    names : list of str
        The columns of x and y.
    geographic : bool
        Whether they are longitude and latitude in degrees.
    crs : str or None
        Their coordinate system, if it is known.
    """

    names: list[str]
    geographic: bool
    crs: str | None

    @classmethod
    def from_frame(
        cls, table: pd.DataFrame, names: Sequence[str], geographic: bool
    ) -> CoordinateColumns:
        """Describe the columns `names` of `table`. They may share its geometry's system."""
        crs, geometry = ReadOptions.from_frame(table).crs, Geometry.from_frame(table)
        if geometry:
            crs = geometry.crs and (WGS84 if geographic else geometry.crs)
            points, expected = _read_points(table, names), geometry.get_points(table, crs)
            extent = np.nanmax(np.nanmax(expected, axis=0) - np.nanmin(expected, axis=0))
            if np.nanmedian(np.abs(points - expected)) > MATCH_TOLERANCE * extent:
                crs = None
        return cls(list(names), geographic, crs)

    def locate_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with the columns `names` in this system, if it has a geometry or a crs."""
        geometry, has_columns = Geometry.from_frame(table), {*self.names} <= {*table}
        crs = self.crs or (WGS84 if self.geographic else None)
        if geometry is None:
            source = ReadOptions.from_frame(table).crs
            if not (source and crs and has_columns):
                return table
            points = transform_points(_read_points(table, self.names), source, crs)
        elif has_columns and not (self.crs and geometry.crs):
            return table
        else:
            points = geometry.get_points(table, crs)
            self._check_unknown_system(table, points, geometry.crs, crs)
        return table.assign(**dict(zip(self.names, points.T, strict=True)))

    def _check_unknown_system(
        self, table: pd.DataFrame, points: FloatArray, source: str | None, target: str | None
    ) -> None:
        """Raise if unconverted `points` cannot be in the study's system, else note the doubt."""
        if source and target:
            return
        names, file_name = ", ".join(self.names), table.attrs.get("source", "The table")
        if source and parse_crs(source).is_geographic:
            raise InputError(
                f"{file_name} is in degrees, and the study's {names} have no known coordinate "
                "system. Run the study with --crs, such as --crs EPSG:27700, or with --geographic."
            )
        if self.geographic and not _is_in_degree_range(points):
            raise InputError(
                f"{file_name} has no coordinate system, and is not in degrees like the study's "
                f"{names}. Save it with its system (a shapefile's is in the .prj file)."
            )
        add_note(table, f"The geometry of {file_name} was assumed to be in the system of {names}.")


def parse_crs(value: Any) -> Any:
    """Return the `pyproj.CRS` of a code, a WKT string or a CRS, or raise `InputError`."""
    import pyproj

    try:
        return pyproj.CRS.from_user_input(value)
    except pyproj.exceptions.CRSError:
        raise InputError(
            f"The coordinate system {str(value)[:60]!r} is unknown. Give --crs a code such as "
            "EPSG:4326."
        ) from None


def transform_points(points: FloatArray, source: str, target: str) -> FloatArray:
    """Convert the (n, 2) `points`, x or longitude first, from `source` to `target`. NaN stays."""
    import pyproj

    transformer = pyproj.Transformer.from_crs(parse_crs(source), parse_crs(target), always_xy=True)
    converted = np.column_stack(transformer.transform(*points.T))
    converted[np.isnan(points).any(axis=1)] = np.nan
    return converted


def add_centroids(table: pd.DataFrame, shapes: np.ndarray, crs: Any) -> None:
    """Add the centroids of `shapes` to `table` as two columns, and record them as its `Geometry`.

    Longitude and latitude give true distances, whatever the unit and the distortion of `crs`.

    Parameters
    ----------
    table : DataFrame
        Modified in place.
    shapes : ndarray of shapely geometries
        One per row. A missing or empty one gives missing coordinates.
    crs : str, pyproj.CRS or None
        The coordinate system of `shapes`.
    """
    system = parse_crs(crs) if crs else None
    if system and (system.is_engineering or system.name.lower().startswith("undefined")):
        system = None  # A local grid, or one of GeoPackage's two placeholders.
    points = stored = _compute_centroids(shapes, bool(system and system.is_geographic))
    is_empty = np.isnan(stored).any(axis=1)
    if is_empty.all():
        add_note(table, "No row has a readable geometry, so there are no coordinates.")
        return
    if system:
        points = transform_points(stored, system.srs, WGS84)
        if not _is_in_degree_range(points):
            x, y = stored[np.nanargmax(np.abs(points).max(axis=1))]
            raise InputError(
                f"The location ({x:.7g}, {y:.7g}) is impossible in the file's coordinate system, "
                f"{system.name}. Correct it, or name the right system, as in --crs EPSG:27700."
            )
    names = _store_points(table, points, ("lon", "lat") if system else ("x", "y"))
    table.attrs["geometry"] = asdict(Geometry(names, system.srs if system else None))
    columns = f"The columns {names[0]} and {names[1]} hold"
    if system is None:
        add_note(
            table,
            f"{columns} the geometry as stored, since it has no coordinate system (a shapefile's "
            "is in the .prj file). Name it with --crs, such as --crs EPSG:4326 for degrees.",
        )
    elif system.is_projected:
        add_note(table, f"{columns} the geometry, converted from {system.name}. Lengths are in km.")
    if is_empty.any():
        add_note(table, f"The geometry is empty in {format_count(int(is_empty.sum()), 'row')}.")


def _compute_centroids(shapes: np.ndarray, is_geographic: bool) -> FloatArray:
    """Return one point per shape, NaN if it is empty."""
    import shapely

    shapes = shapes.copy()
    if is_geographic:  # A shape that the date line cuts in two is joined east of it.
        west, _, east, _ = shapely.bounds(shapes).T
        wide = np.flatnonzero(east - west > 180)
        joined = shapely.transform(shapes[wide], lambda xy: np.c_[xy[:, 0] % 360, xy[:, 1]])
        west, _, east, _ = shapely.bounds(joined).T
        shapes[wide] = np.where(east - west < 180, joined, shapes[wide])
    points = np.full((len(shapes), 2), np.nan)
    coordinates, indices = shapely.get_coordinates(shapely.centroid(shapes), return_index=True)
    points[indices] = coordinates
    if is_geographic and len(wide):
        points[wide, 0] -= 360 * (points[wide, 0] > 180)
    return points


def _store_points(
    table: pd.DataFrame, points: FloatArray, names: tuple[str, str]
) -> tuple[str, str]:
    """Add `points` under `names`, prefixed if other data have them, and return the names used."""
    while compute_name_keys(list(table)).isin(compute_name_keys(names)).any():
        if {*names} <= {*table}:
            existing = table[list(names)].apply(pd.to_numeric, errors="coerce").to_numpy(float)
            if ((np.abs(existing - points) <= COPY_TOLERANCE) | np.isnan(points)).all():
                break
        names = f"geometry_{names[0]}", f"geometry_{names[1]}"
    table[list(names)] = points
    return names


def _read_points(table: pd.DataFrame, names: Sequence[str]) -> FloatArray:
    return np.column_stack([as_number(table, name).to_numpy(dtype=float) for name in names])


def _is_in_degree_range(points: FloatArray) -> bool:
    return not (np.abs(points) > [360, 90]).any()
