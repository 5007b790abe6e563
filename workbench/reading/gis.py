"""GeoPackage, GeoJSON and shapefiles, and GeoDataFrames, as tables with coordinate columns."""

import json
import shutil
import struct
import tempfile
import warnings
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from cv_schemes.errors import InputError, require_names
from workbench.reading.coordinates import add_centroids
from workbench.reading.dtypes import convert_arrow
from workbench.reading.notes import format_values
from workbench.reading.options import ReadOptions

SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
GIS_SUFFIXES = {*SIGNATURES, ".geojson"}
SHAPEFILE_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")
HEADER_BYTES = 4096


def is_gis_file(path: Path) -> bool:
    """Whether `path` is a GIS file, a zip archive of some, or GeoJSON with the suffix .json."""
    suffix = path.suffix.lower()
    if suffix == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(Path(name).suffix.lower() in GIS_SUFFIXES for name in archive.namelist())
    if suffix == ".json" and path.is_file():
        return b'"Feature' in _read_header(path)
    return suffix in GIS_SUFFIXES


def list_file_parts(path: Path) -> list[Path]:
    """Return the files that hold the table at `path`: a shapefile has several."""
    if path.suffix.lower() != ".shp":
        return [path]
    siblings = (file for file in path.parent.iterdir() if file.stem == path.stem)
    return sorted(file for file in siblings if file.suffix.lower() in SHAPEFILE_SUFFIXES)


def read_gis_file(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read one layer, with the centroids of its geometries as two more columns.

    Parameters
    ----------
    path : Path
        A local file for which `is_gis_file` holds.
    options : ReadOptions
        `layer`, `crs` and `encoding` apply.

    Returns
    -------
    DataFrame
    """
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Measured .* geometry types")
        files = [path]
        if path.suffix.lower() == ".zip":
            files = _extract_archive(path, Path(directory))
        elif "!" in str(path.absolute()):
            for part in list_file_parts(path):
                shutil.copy(part, _build_copy_path(Path(directory), part.name))
            files = [_build_copy_path(Path(directory), path.name)]
        source, layer = _select_layer(files, options.layer, path.name)
        return _read_layer(source, layer, options)


def is_geodataframe(data: Any) -> bool:
    """Whether `data` is a pandas DataFrame with a geometry column of geopandas."""
    return isinstance(data, pd.DataFrame) and any(dtype.name == "geometry" for dtype in data.dtypes)


def convert_geodataframe(frame: Any, options: ReadOptions) -> pd.DataFrame:
    """Return a plain copy of a GeoDataFrame, with centroids in place of its geometry columns."""
    names = [name for name, dtype in frame.dtypes.items() if dtype.name == "geometry"]
    geometry = frame[getattr(frame, "active_geometry_name", None) or names[0]].array
    table = pd.DataFrame(frame.drop(columns=names))
    add_centroids(table, geometry.to_numpy(), options.crs or geometry.crs)
    return table


def _read_layer(source: str, layer: str | None, options: ReadOptions) -> pd.DataFrame:
    import pyogrio
    import shapely

    # The other formats are UTF-8 by definition.
    encoding = options.encoding if source.lower().endswith(".shp") else None
    metadata, stored = pyogrio.read_arrow(source, layer=layer, encoding=encoding)
    if metadata["geometry_type"] is None:
        return convert_arrow(stored)
    # The geometry is the last column, and an attribute may have the same name.
    index = stored.num_columns - 1
    try:
        shapes = shapely.from_wkb(stored[index].to_numpy(), on_invalid="fix")
    except NotImplementedError:  # Only the slower reader turns arcs into straight segments.
        shapes = shapely.from_wkb(pyogrio.raw.read(source, layer, columns=[])[2], on_invalid="fix")
    table = convert_arrow(stored.remove_column(index)).reindex(range(len(shapes)))
    add_centroids(table, shapes, options.crs or metadata["crs"])
    return table


def _select_layer(files: list[Path], name: str | None, file_name: str) -> tuple[str, str | None]:
    """Return the GDAL source and the name of the layer `name`, or of the only spatial layer."""
    import pyogrio

    layers, spatial_names = {}, []
    for file in files:
        source = _validate_source(file)
        # Listing a GeoJSON file's one layer would parse all of it.
        is_single = file.suffix.lower() != ".gpkg"
        for layer, kind in [(None, "Unknown")] if is_single else pyogrio.list_layers(source):
            key = layer or file.stem
            if key in layers:
                raise InputError(f"{file_name} has two layers {key!r}. Unpack it and name a file.")
            layers[key] = source, layer
            spatial_names += [key] if kind else []
    candidates = spatial_names or list(layers)
    if name is None and len(candidates) != 1:
        raise InputError(
            f"{file_name} has the layers {format_values(candidates, 12)}. Choose one with --layer "
            "or, for the targets, with --targets-layer."
        )
    name = candidates[0] if name is None else name
    require_names([name], layers, f"layer in {file_name}:")
    return layers[name]


def _validate_source(path: Path) -> str:
    """Return the name by which GDAL opens `path` as the format of its suffix, and as no other.

    GDAL chooses a driver by content, and some drivers follow references to other files or URLs.
    """
    suffix = path.suffix.lower()
    if suffix not in SIGNATURES:
        json.loads(path.read_text(encoding="utf-8-sig"), object_pairs_hook=_check_geojson_object)
        return f"GeoJSON:{path.absolute()}"
    if not _read_header(path).startswith(SIGNATURES[suffix]):
        raise ValueError(f"it does not start like a {suffix} file")
    if suffix == ".shp":
        _check_shapefile(path)
    return str(path.absolute())


def _check_shapefile(path: Path) -> None:
    """Raise if a part is missing or truncated. GDAL would silently read the rows that are left."""
    parts = {part.suffix.lower(): part for part in list_file_parts(path)}
    if ".shx" not in parts:
        raise InputError(
            f"{path.name} lacks {path.stem}.shx. Keep a shapefile's .shp, .shx, .dbf and .prj "
            "files together."
        )
    sizes = {path: 2 * struct.unpack_from(">i", _read_header(path), 24)[0]}
    if table := parts.get(".dbf"):
        row_count, header_size, row_size = struct.unpack_from("<IHH", _read_header(table), 4)
        sizes[table] = header_size + row_count * row_size
    for part, size in sizes.items():
        if part.stat().st_size < size:
            raise ValueError(f"{part.name} is shorter than the {size:,} bytes that it declares")


def _check_geojson_object(pairs: list[tuple[str, Any]]) -> dict[str, str]:
    """Raise for a JSON object that GDAL would follow or partly skip. Keep only its type."""
    for key, value in pairs:
        if key.lower() == "crs" and _get_type(value).lower() in ("link", "url"):
            raise InputError(
                "The GeoJSON file gives its coordinate system as a link, which is not followed. "
                "Remove its 'crs' member, and name the system with --crs."
            )
        if key == "features" and ("type", "FeatureCollection") in pairs:
            for number, feature in enumerate(value, 1):
                if _get_type(feature) != "Feature":
                    raise ValueError(f"feature {number:,} has the type {_get_type(feature)!r}")
    # GDAL matches keys in any letter case, so every spelling of "type" counts.
    types = [str(value) for key, value in pairs if key.lower() == "type"]
    return {"type": "link" if len(set(types)) > 1 else "".join(types[:1])}


def _get_type(value: Any) -> str:
    return value["type"] if isinstance(value, dict) else ""


def _extract_archive(path: Path, directory: Path) -> list[Path]:
    """Copy the archive's GIS files into `directory`, without their paths. List the main ones."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = PurePosixPath(member.filename.replace("\\", "/")).name
            is_needed = Path(name).suffix.lower() in {*GIS_SUFFIXES, *SHAPEFILE_SUFFIXES}
            if not is_needed or name.startswith("._"):  # macOS stores metadata under such names.
                continue
            if (target := _build_copy_path(directory, name)).exists():
                raise InputError(f"{path.name} holds two files {name!r}. Unpack it and name one.")
            with archive.open(member) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
    return sorted(file for file in directory.iterdir() if file.suffix.lower() in GIS_SUFFIXES)


def _build_copy_path(directory: Path, name: str) -> Path:
    """Return the path of a file's copy. In a path, pyogrio takes "!" for the end of an archive."""
    return directory / Path(name).name.replace("!", "_")


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)
