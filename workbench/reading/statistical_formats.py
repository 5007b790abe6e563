"""Read the files of Stata, SPSS and R, with their value labels and time formats."""

import re
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from cv_schemes.errors import InputError
from workbench.reading.dtypes import UnsupportedValue, widen_floats
from workbench.reading.durations import convert_seconds
from workbench.reading.formats import SharedDict
from workbench.reading.notes import add_note, format_values
from workbench.reading.options import ReadOptions

NO_ANSWER = re.compile(
    r"\W*(\d+\W+)?(missing|refus(ed|al)|(don.?t|do not) know|dk|no (answer|response)|n/?a|iap"
    r"|not (applicable|asked|answered|stated|ascertained)|inapplicable)"
    r"(\W*|\s*[/,(].*| (or|to|answer|value)\b.*)",
    re.IGNORECASE,
)

VECTOR_TYPES = {"LGL", "INT", "REAL", "CPLX", "STR"}

DAY_SECONDS = 86_400
STATA_EPOCH, SPSS_EPOCH = "1960-01-01", "1582-10-14"
SPSS_DATE = re.compile(r"([AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS)[\d.]*")
SPSS_DURATION = re.compile(r"[DM]?TIME[\d.]*")
STATA_DATE = re.compile(r"%-?t?d.*")
STATA_CLOCK = re.compile(r"%-?t([cC])(.*)")
# Stata's periods, years and business days are counts, and stay numbers.
TIME_FORMATS = (SPSS_DATE, SPSS_DURATION, STATA_DATE, STATA_CLOCK)
STATA_PERIODS = {"w": "week", "m": "month", "q": "quarter", "h": "half"}
# The months that began right after a leap second. Stata's %tC counts those seconds.
LEAP_MONTHS = np.array(
    [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
    + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)],
    dtype="datetime64[s]",
)


def read_stata_or_spss(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, dict[str, dict]]:
    """Read a Stata or SPSS file. Its own missing codes become NaN.

    Parameters
    ----------
    path : Path
        A .dta, .sav or .zsav file.
    options : ReadOptions

    Returns
    -------
    tuple[DataFrame, dict[str, dict]]
        The table, and the value labels by column name and code.
    """
    import pyreadstat

    reader = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    table, meta = reader(str(path), encoding=options.encoding, disable_datetime_conversion=True)
    for name in table.select_dtypes(object, exclude="str"):
        if infer_dtype(table[name]) in ("integer", "empty"):
            table[name] = table[name].astype(float)
    labels, period_units = dict(meta.variable_value_labels), {}
    declared = pd.to_numeric(pd.Series(options.missing, dtype="str"), errors="coerce").tolist()
    for name in table.select_dtypes("number"):
        display_format = meta.original_variable_types.get(name) or ""
        if any(pattern.fullmatch(display_format) for pattern in TIME_FORMATS):
            codes = find_missing_codes(labels.pop(name, {}), options.missing)
            values = table[name].mask(table[name].isin([*codes, *declared]))
            table[name] = _convert_formatted_times(values, display_format)
        elif meta.readstat_variable_types[name] == "float":
            table[name] = widen_floats(table[name].to_numpy(np.float32))
        if unit := _get_period_unit(display_format):
            period_units[name] = unit
    table.attrs = {"period_units": period_units} if period_units else {}
    _record_variable_labels(table, meta.column_names_to_labels)
    if reader is pyreadstat.read_sav:
        _, meta = reader(str(path), encoding=options.encoding, metadataonly=True, user_missing=True)
        table.attrs["ordinal_columns"] = SharedDict(
            (name, True) for name, measure in meta.variable_measure.items() if measure == "ordinal"
        )
        ranges_by_name: dict[str, Any] = meta.missing_ranges
        table.attrs["missing_ranges"] = SharedDict(
            (name, [[bounds["lo"], bounds["hi"]] for bounds in ranges])
            for name, ranges in ranges_by_name.items()
            if table[name].dtype.kind == "f"
        )
    return table, labels


def _record_variable_labels(table: pd.DataFrame, labels: dict[str, Any]) -> None:
    texts = ((name, label.strip()) for name, label in labels.items() if isinstance(label, str))
    table.attrs["variable_labels"] = SharedDict((name, text) for name, text in texts if text)


def apply_labels(table: pd.DataFrame, labels: dict[str, dict], missing: tuple[str, ...]) -> None:
    """Convert labelled columns to categories. Those with few labels stay numbers.

    Among numbers, a code such as 99 for "Refused" is missing. Among categories it is a level.

    Parameters
    ----------
    table : DataFrame
        Modified in place.
    labels : dict[str, dict]
        Value labels by column name and code.
    missing : tuple[str, ...]
        The values of the `missing` option.
    """
    codes, missing_codes, number_labels, unanswered = SharedDict(), SharedDict(), SharedDict(), []
    for name, by_code in labels.items():
        column = table[name]
        if isinstance(column, pd.DataFrame) or column.dtype.kind in "mM":
            continue
        column = column.mask(column.isin([c for c, label in by_code.items() if label in missing]))
        present = sorted(column.dropna().unique())
        no_answer = [code for code in present if NO_ANSWER.fullmatch(by_code.get(code, ""))]
        if _is_categorical(present, by_code):
            names = _build_unique_labels(present, by_code)
            # SPSS declares a measurement level. Text codes would be in alphabetical order.
            is_ordered = (
                name in table.attrs.get("ordinal_columns", ()) and column.dtype.kind in "iuf"
            )
            dtype = pd.CategoricalDtype(present, ordered=is_ordered)
            column = column.astype(dtype).cat.rename_categories(names)
            if not isinstance(present[0], str):
                codes[name] = {names[c]: None if c in no_answer else float(c) for c in present}
        else:
            number_labels[name] = {_format_code(code): text for code, text in by_code.items()}
            if no_answer:
                unanswered.append(f"{name}: {by_code[no_answer[0]]}")
                column = column.mask(column.isin(no_answer))
        table[name] = column
        if column_missing_codes := find_missing_codes(by_code, missing):
            missing_codes[name] = column_missing_codes
    table.attrs |= {"codes": codes, "missing_codes": missing_codes, "number_labels": number_labels}
    if unanswered:
        examples = format_values(unanswered)
        add_note(table, f"Read codes labelled as no answer as missing: {examples}.")


def find_missing_codes(by_code: dict, missing: tuple[str, ...]) -> list[float]:
    """Find the numeric codes whose label means a missing value.

    Parameters
    ----------
    by_code : dict
        One column's value labels.
    missing : tuple[str, ...]
        Labels that mean missing, besides those that match `NO_ANSWER`.

    Returns
    -------
    list[float]
    """
    return [
        float(code)
        for code, label in by_code.items()
        if pd.api.types.is_number(code)
        and not np.isnan(code)
        and (label in missing or NO_ANSWER.fullmatch(label))
    ]


def _is_categorical(present: list, by_code: dict) -> bool:
    """Whether the labels name the codes, rather than a scale's end points or its missing codes.

    Most labels must say more than their code, unlike "18" for 18. A few codes may lack a label.
    """
    labelled = [code for code in present if code in by_code]
    if len(labelled) < len(present):
        answer_count = sum(not NO_ANSWER.fullmatch(by_code[code]) for code in labelled)
        if answer_count <= 2 * (len(present) - len(labelled)):
            return False
    echo_count = sum(by_code[code].strip() == _format_code(code) for code in labelled)
    return echo_count < len(labelled) / 2


def _format_code(code: object) -> str:
    return str(code).removesuffix(".0")


def _build_unique_labels(codes: list, by_code: dict) -> dict:
    """Return a label for each of `codes`. Codes that share a label are appended to it."""
    labels = {code: by_code.get(code, _format_code(code)).strip() for code in codes}
    counts = Counter(labels.values())
    return {
        code: label if counts[label] == 1 else f"{label} ({_format_code(code)})"
        for code, label in labels.items()
    }


class _RObject:
    """A parsed R object. Attributes are converted on request, as they can hold anything."""

    def __init__(self, node: Any, encoding: str) -> None:
        self.node, self.encoding = node, encoding
        self.type = node.info.type.name
        self.attributes: dict[str, _RObject] = {}
        pair = node.attributes
        while pair is not None and pair.info.type.name == "LIST":
            symbol = pair.tag.referenced_object or pair.tag
            name = symbol.value.value.decode("latin_1")
            self.attributes[name] = _RObject(pair.value[0], encoding)
            pair = pair.value[1]

    def get_attribute(self, name: str) -> list[Any]:
        return self.attributes[name].to_series().tolist() if name in self.attributes else []

    def get_elements(self) -> list[tuple[str, _RObject]]:
        elements = [_RObject(node, self.encoding) for node in self.node.value]
        return list(zip(self.get_attribute("names") or [""] * len(elements), elements, strict=True))

    def to_series(self) -> pd.Series:
        from rdata.conversion import convert_char

        values = self.node.value
        if self.type == "STR":
            strings = [convert_char(node, default_encoding=self.encoding) for node in values]
            if any(isinstance(string, bytes) for string in strings):
                raise UnicodeError
            return pd.Series(strings, dtype="str")
        if self.type in ("INT", "LGL"):
            array_type = pd.arrays.IntegerArray if self.type == "INT" else pd.arrays.BooleanArray
            return pd.Series(array_type(np.ma.getdata(values), np.ma.getmaskarray(values)))
        return pd.Series(values)


def read_rds(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, dict[str, dict]]:
    """Read a data frame saved by R's saveRDS. Each column is converted independently.

    Parameters
    ----------
    path : Path
        An .rds file.
    options : ReadOptions

    Returns
    -------
    tuple[DataFrame, dict[str, dict]]
        The table, and haven's value labels by column name and code.
    """
    from rdata.parser import parse_file

    columns, labels, period_units, missing_ranges = [], {}, {}, SharedDict()
    variable_labels = {}
    # R's NA is a signalling NaN, and rdata warns of text that `to_series` rejects.
    with warnings.catch_warnings(action="ignore"):
        frame = _RObject(parse_file(path).object, options.encoding or "utf-8")
        if "data.frame" not in frame.get_attribute("class"):
            raise InputError(f"{path.name} holds no data frame. Save one with saveRDS(data, file).")
        row_count = _count_r_rows(frame)
        for name, vector in frame.get_elements():
            try:
                column = _convert_r_vector(vector, row_count, options)
                if codes := vector.attributes.get("labels"):
                    names = codes.get_attribute("names")
                    labels[name] = dict(zip(codes.to_series().tolist(), names, strict=False))
            except UnicodeError:
                advice = "Name its encoding, as in --encoding cp1252."
                column = UnsupportedValue(f"text that is not {frame.encoding}", advice)
            if isinstance(column, UnsupportedValue):
                column = pd.Series(column.create_column(row_count))
            if unit := _get_period_unit("".join(vector.get_attribute("format.stata"))):
                period_units[name] = unit
            if column.dtype.kind in "iuf":
                ranges = [[code, code] for code in vector.get_attribute("na_values")]
                ranges.append(vector.get_attribute("na_range"))
                missing_ranges[name] = list(filter(None, ranges))
            if (label := vector.attributes.get("label")) and label.type == "STR":
                with suppress(UnicodeError):
                    variable_labels[name] = next(iter(label.to_series()), None)
            columns.append(column.rename(name))
    table = pd.concat(columns, axis=1) if columns else pd.DataFrame()
    table.attrs = {"period_units": period_units} if period_units else {}
    table.attrs["missing_ranges"] = missing_ranges
    _record_variable_labels(table, variable_labels)
    return table, {name: by_code for name, by_code in labels.items() if by_code}


def _count_r_rows(frame: _RObject) -> int:
    names = frame.attributes["row.names"].node.value
    # R stores default row names as NA and the signed row count.
    return abs(int(names[1])) if len(names) == 2 and np.ma.is_masked(names[0]) else len(names)


def _convert_r_vector(
    vector: _RObject, row_count: int, options: ReadOptions
) -> pd.Series | UnsupportedValue:
    classes = vector.get_attribute("class")
    if "POSIXlt" in classes:
        return _convert_posixlt(vector)
    if vector.type not in VECTOR_TYPES:
        return UnsupportedValue("lists or records" if vector.type == "VEC" else "R objects")
    if len(vector.node.value) != row_count:
        return UnsupportedValue("a matrix of several columns", "Save each as its own column.")
    if "Period" in classes:
        return UnsupportedValue("lubridate periods", "Convert them with as.duration().")
    values = vector.to_series()
    if "factor" in classes:
        # addNA() makes NA a level, which R's models fit like any other.
        levels = pd.Series(vector.get_attribute("levels"), dtype="str")
        levels = levels.fillna("<NA>" if (levels == "NA").any() else "NA")
        level_codes, distinct = pd.factorize(levels)
        codes = np.append(-1, level_codes)[values.to_numpy(int, na_value=0)]
        return pd.Series(pd.Categorical.from_codes(codes, distinct, ordered="ordered" in classes))
    if "integer64" in classes:
        integers = values.to_numpy().view(np.int64)
        return pd.Series(pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min))
    if "Date" in classes or "POSIXct" in classes:
        numbers = values.astype(float)
        declared = [float(word) for word in options.missing if word.lower() in ("inf", "-inf")]
        unit = DAY_SECONDS if "Date" in classes else 1
        return _convert_timestamps(numbers.mask(numbers.isin(declared)) * unit)
    if "ITime" in classes:
        return convert_seconds(values.astype(float))
    if bounds := vector.get_attribute("na_range"):
        values = values.mask(values.between(*bounds).fillna(False))
    return values.mask(values.isin(vector.get_attribute("na_values")))


def _convert_posixlt(vector: _RObject) -> pd.Series:
    """The wall-clock times of a POSIXlt, whose months count from 0 and years from 1900."""
    seconds, minutes, hours, days, months, years = (
        field.to_series().astype(float) for _, field in vector.get_elements()[:6]
    )
    month_starts = ((years - 70) * 12 + months).to_numpy().astype("datetime64[M]")
    elapsed = (days - 1) * DAY_SECONDS + hours * 3600 + minutes * 60 + seconds
    return convert_seconds(elapsed) + month_starts.astype("datetime64[us]")


def _convert_timestamps(seconds: pd.Series, epoch: str = "1970-01-01") -> pd.Series:
    """Convert `seconds` since `epoch` to datetimes, or to placeholders if one is out of range."""
    seconds = seconds.astype(float) + np.datetime64(epoch, "s").astype(float)
    first, last = np.array(["0001-01-01", "9999-12-31T23:59:59"], "datetime64[s]").astype(float)
    if (invalid := (seconds < first) | (seconds > last)).any():
        description = f"an infinite or out-of-range date in data row {invalid.argmax() + 1:,}"
        placeholder = UnsupportedValue(description, "Correct it, or set it to missing.")
        return pd.Series(placeholder.create_column(len(seconds)))
    return convert_seconds(seconds) + pd.Timestamp(0).as_unit("us")


def _convert_formatted_times(values: pd.Series, display_format: str) -> pd.Series:
    """Convert `values` to datetimes or timedeltas. `display_format` is one of `TIME_FORMATS`."""
    if SPSS_DATE.fullmatch(display_format):
        return _convert_timestamps(values, SPSS_EPOCH)
    if SPSS_DURATION.fullmatch(display_format):
        return convert_seconds(values)
    if not (match := STATA_CLOCK.fullmatch(display_format)):
        return _convert_timestamps(values.astype(float) * DAY_SECONDS, STATA_EPOCH)
    seconds = values.astype(float) / 1000
    shows_clock_only = re.fullmatch(r"(?i)(hh|mm|ss|\.s+|[ap]\.?m\.?|[:_+.])+", match[2])
    if shows_clock_only and not (seconds.abs() > 366 * DAY_SECONDS).any():
        return convert_seconds(seconds)
    if match[1] == "C":
        leaps = (np.sort(LEAP_MONTHS) - np.datetime64(STATA_EPOCH)).astype(float)
        seconds -= np.searchsorted(leaps + np.arange(len(leaps)), seconds, side="right")
    return _convert_timestamps(seconds, STATA_EPOCH)


def _get_period_unit(display_format: str) -> str | None:
    """Return the period that a Stata format such as %tq counts since 1960, if any."""
    match = re.match(r"%-?t([wmqh])", display_format)
    return STATA_PERIODS[match[1]] if match else None
