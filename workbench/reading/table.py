"""Read any supported file or frame as one DataFrame."""

import contextlib
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from cv_schemes.errors import InputError
from workbench.reading.coordinates import parse_crs
from workbench.reading.delimited import COMPRESSIONS, open_decompressed, read_delimited
from workbench.reading.dtypes import convert_arrow, normalize_dtypes, read_arrow
from workbench.reading.gis import (
    GIS_SUFFIXES,
    convert_geodataframe,
    is_geodataframe,
    is_gis_file,
    read_gis_file,
)
from workbench.reading.layout import drop_sum_row, extract_table, set_column_names
from workbench.reading.notes import format_values
from workbench.reading.numbers import NumberText
from workbench.reading.options import (
    DECIMAL_NAMES,
    SEPARATOR_NAMES,
    ReadOptions,
    RowOptions,
    as_list,
)
from workbench.reading.spreadsheet import WORKBOOK_SUFFIXES, read_sheet
from workbench.reading.statistical_formats import apply_labels, read_rds, read_stata_or_spss
from workbench.reading.type_inference import infer_types

MAX_EXPANDED_BYTES = 2 * 10**9
CHUNK_BYTES = 1 << 20
# R compresses an .rds file without adding a suffix.
RDS_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZ": "bz2", b"\xfd7": "xz", b"\x28\xb5": "zstd"}
TYPED_READERS = {
    **dict.fromkeys([".dta", ".sav", ".zsav"], read_stata_or_spss),
    **dict.fromkeys([".parquet", ".pq", ".feather"], read_arrow),
    ".rds": read_rds,
}
UNSUPPORTED_SUFFIX = re.compile(
    r"\.(hdf|h5|jsonl?|pkl|pickle|rdata|rda|sas7bdat|pdf|shx|dbf|prj|kml)"
)


def read(
    source: Any,
    *,
    missing: Iterable[object] | str | float = (),
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | int | None = None,
    layer: str | None = None,
    crs: str | int | None = None,
    letter_case: str | None = None,
    accounting: bool | None = None,
    untyped: Iterable[str] = (),
    header_row: int | None = None,
    skip_rows: Iterable[int | str] | int | str = (),
    keep_rows: Iterable[int | str] | int | str = (),
) -> pd.DataFrame:
    """Read a table as it was saved, without guessing where it is ambiguous.

    Unambiguous numbers and dates are converted. An ambiguous column stays text, and raises
    `InputError` only if a study uses it.

    Parameters
    ----------
    source : path, or a pandas or polars DataFrame
        CSV or TSV (also compressed), Excel, OpenDocument, Parquet, Stata, SPSS or R's .rds.
        The geometry of a GeoPackage, GeoJSON file, shapefile (also zipped) or GeoDataFrame
        becomes the columns `lon` and `lat`.
    missing : values
        Further values that mean "missing" in every column, such as ``-99`` or ``"refused"``.
    encoding : str, optional
        Needed for text that is not UTF-8, UTF-16 or Windows-1252.
    separator : str, optional
        The character between cells, or "tab" or "space".
    decimal : {".", ","}, optional
        The decimal mark.
    dates : {"dmy", "mdy", "ymd"}, optional
        The order of the parts in dates such as 01/02/2024.
    sheet : str or int, optional
        A workbook's sheet, by name or counted from 1.
    layer : str, optional
        The layer of a GeoPackage or of a zip archive of shapefiles.
    crs : str, optional
        The coordinate system of the geometry or of the coordinate columns, such as "EPSG:27700".
    letter_case : {"keep", "ignore"}, optional
        Whether labels that differ only in letter case, such as Kenya and kenya, stay distinct.
    accounting : bool, optional
        Read ``(12)`` and ``12-`` as -12.
    untyped : list of str, optional
        Columns to return as stored: text from a text file or workbook, codes without value labels.
    header_row : int, optional
        The row of a text file or worksheet that holds the column names, counted from 1.
    skip_rows, keep_rows : int, str or list of them, optional
        Rows that are not records, and rows that are: each a row number counted from 1, a range
        such as ``"2-4"``, or the text of a cell such as ``"Total"``.

    Returns
    -------
    DataFrame
        Whatever was skipped or changed is listed in ``attrs["notes"]``.

    Examples
    --------
    >>> read(pd.DataFrame({" age ": [31, -99]}), missing=[-99])["age"].tolist()
    [31.0, nan]
    """
    if isinstance(missing, str) or not isinstance(missing, Iterable):
        missing = [missing]
    options = ReadOptions(
        missing=tuple(str(value).strip() for value in missing if value is not None),
        encoding=encoding,
        separator=SEPARATOR_NAMES.get(separator or "", separator),
        decimal=DECIMAL_NAMES.get(decimal or "", decimal),
        dates=dates and dates.lower(),
        sheet=sheet,
        layer=layer,
        crs=None if crs is None else parse_crs(crs).srs,
        letter_case=letter_case,
        accounting=accounting,
        untyped=tuple(untyped),
    )
    row_options = RowOptions(
        header_row, tuple(map(str, as_list(skip_rows))), tuple(map(str, as_list(keep_rows)))
    )
    is_path = isinstance(source, str | os.PathLike)
    is_grid = is_path and Path(source).suffix.lower() not in TYPED_READERS
    if row_options != RowOptions() and (not is_grid or Path(source).suffix.lower() in GIS_SUFFIXES):
        raise InputError(
            "--header-row, --skip-rows and --keep-rows apply only to text files and workbooks. "
            "Leave them out."
        )
    if is_path:
        with translate_read_errors(source) as path:
            table = _read_file(path, options, row_options)
        table.attrs["source"] = str(path)
    else:
        table = _as_pandas(source)
        if is_geodataframe(table):
            table = convert_geodataframe(table, options)
        table = _normalize_frame(table, options)
    if table.empty:
        raise InputError("The table has no data rows. Check the file or the filter that made it.")
    explicit = {key: value for key, value in asdict(options).items() if value not in (None, ())}
    table.attrs["reading"] = table.attrs.get("reading", {}) | explicit
    table.attrs.setdefault("notes", [])
    return table


@contextlib.contextmanager
def translate_read_errors(source: str | os.PathLike) -> Iterator[Path]:
    """Validate a file, and raise any parser's error in the block as `InputError`.

    Parameters
    ----------
    source : str or os.PathLike
        The file's path.

    Returns
    -------
    Iterator[Path]
        A context manager that gives the path, with ~ expanded.
    """
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"There is no file {str(source)!r}. Check the name and the directory.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path.name} is empty. Save or export the table again.")
    try:
        if path.is_file():
            _check_expanded_size(path)
        yield path
    except InputError, MemoryError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"Cannot decode {path.name}. Name its encoding, as in --encoding cp1250, or save it "
            "as UTF-8."
        ) from error
    except Exception as error:  # Each format's library has errors of its own.
        raise InputError(
            f"Cannot read {path.name}: {error}. Check that it is a whole file of the kind that "
            "its name says, or save it again as CSV."
        ) from error


def _check_expanded_size(path: Path) -> None:
    """Raise InputError if `path` expands past `MAX_EXPANDED_BYTES`, without loading it."""
    suffix, size = path.suffix.lower(), 0
    compression = COMPRESSIONS.get(suffix)
    if suffix == ".rds":
        with path.open("rb") as file:
            compression = RDS_COMPRESSIONS.get(file.read(2))
    if suffix in {".zip", *WORKBOOK_SUFFIXES} and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            # A member that is larger than it declares fails its checksum.
            if size <= MAX_EXPANDED_BYTES and (name := archive.testzip()):
                raise zipfile.BadZipFile(f"{name} is damaged")
            # fsspec reads only the first member.
            names = archive.namelist()
            is_single = all(name.startswith("__MACOSX/") for name in names[1:])
            if suffix == ".zip" and not is_single and not is_gis_file(path):
                raise InputError(
                    f"The archive holds {format_values(names)}. Unpack it and name one file."
                )
    elif compression:
        with open_decompressed(path, compression) as stream:
            while size <= MAX_EXPANDED_BYTES and (chunk := stream.read(CHUNK_BYTES)):
                size += len(chunk)
    if size > MAX_EXPANDED_BYTES:
        raise InputError(
            f"{path.name} expands to more than {MAX_EXPANDED_BYTES / 10**9:g} GB, the limit for a "
            "compressed file. Save only the columns that you need, or use Parquet or plain CSV."
        )


def read_cells(
    path: Path, options: ReadOptions, row_options: RowOptions, *, comments: bool = False
) -> pd.DataFrame:
    """Read a text file or worksheet without interpreting its layout.

    Parameters
    ----------
    path : Path
    options : ReadOptions
    row_options : RowOptions
    comments : bool
        Skip the lines of a text file that start with # or %.

    Returns
    -------
    DataFrame
        A grid of text cells.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return read_sheet(path, options)
    if UNSUPPORTED_SUFFIX.fullmatch(path.suffix.lower()):
        raise InputError(
            f"Cannot read {path.suffix} files such as {path.name}. Save the table as CSV, Excel, "
            "Parquet, Stata, SPSS, .rds, GeoPackage or GeoJSON, or name a shapefile's .shp."
        )
    return read_delimited(path, options, row_options, comments=comments)


def _read_file(path: Path, options: ReadOptions, row_options: RowOptions) -> pd.DataFrame:
    if is_gis_file(path):
        return _normalize_frame(read_gis_file(path, options), options)
    if reader := TYPED_READERS.get(path.suffix.lower()):
        table, labels = reader(path, options)
        normalize_dtypes(table)
        _mask_missing_values(table, options)
        untyped = options.select_untyped(labels)
        table.attrs["value_labels"] = {name: labels.pop(name) for name in untyped}
        apply_labels(table, labels, options.missing)
        return _normalize_frame(table, ReadOptions())
    table = read_cells(path, options, row_options)
    table = extract_table(table, path.name, row_options, options.missing)
    table = infer_types(table, options)
    _mask_missing_values(table, options)
    return table if row_options.keep_rows else drop_sum_row(table)


def _as_pandas(source: Any) -> pd.DataFrame:
    if hasattr(source, "collect"):
        source = source.collect()
    if hasattr(source, "to_pandas"):
        source = convert_arrow(source)
    if not isinstance(source, pd.DataFrame):
        raise InputError(
            f"Cannot read a {type(source).__name__}. Give a path, or a pandas or polars DataFrame."
        )
    return source


def _normalize_frame(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Return a copy with normalized names and a range index. A named index becomes columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    table = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    names = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in table.columns]
    set_column_names(table, names)
    normalize_dtypes(table)
    _mask_missing_values(table, options)
    return table


def _mask_missing_values(table: pd.DataFrame, options: ReadOptions) -> None:
    """Mask the values of `options.missing` in place. Among numbers, -99 also matches -99.0."""
    if not options.missing:
        return
    words = pd.Series(options.missing, dtype="str")
    numeric = words[NumberText.from_text(words).is_number]
    numbers = pd.to_numeric(numeric.str.replace(",", "."), errors="coerce").dropna().tolist()
    computed = table.attrs.get("geometry", {}).get("columns", ())
    for name in table.columns.difference(computed):
        column = table[name]
        if is_numeric_dtype(column):
            is_missing = column.isin(numbers)
        else:
            text = column.astype("str").str.strip()
            is_missing = text.isin(words) | text.str.replace(r"\.0+$", "", regex=True).isin(numeric)
        if is_missing.any():
            table[name] = column.mask(is_missing)
