"""Convert columns to the types of their roles in a study. Changes are noted in `frame.attrs`."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_datetime64_any_dtype, is_numeric_dtype

from cv_schemes.dates import is_mostly_dates, parse_dates
from cv_schemes.errors import InputError, require_names
from cv_schemes.periods import (
    ORDER_ADVICE,
    PERIODS_PER_YEAR,
    get_period_starts,
    parse_ordered_labels,
    parse_times,
)
from workbench.reading.dtypes import require_supported
from workbench.reading.durations import contains_durations, convert_to_days, parse_durations
from workbench.reading.formats import record_date_order, record_format, record_number_format
from workbench.reading.labels import (
    BOOLEAN_WORDS,
    NO_WORDS,
    YES_WORDS,
    compute_name_keys,
    find_label_variants,
    find_similar_words,
    map_distinct,
    normalize_labels,
)
from workbench.reading.notes import (
    add_note,
    format_count,
    format_first_flagged_row,
    format_values,
    raise_on_cells,
)
from workbench.reading.numbers import MISSING_NUMBERS, NumberText
from workbench.reading.options import ReadOptions

NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
# The keys of `frame.attrs` whose values are keyed by column name.
COLUMN_ATTRIBUTES = {
    "codes",
    "formats",
    "missing_codes",
    "missing_ranges",
    "number_labels",
    "period_units",
    "value_labels",
    "variable_labels",
}
SENTINELS = {-9999.0, -999.0, -99.0, 99.0, 999.0, 9999.0}

NEGATION = re.compile(r"(not?|non|never|did not|didn't)\b|un|non|none$|absent$|negative$|fail")


def as_variable(frame: pd.DataFrame, name: str, categorical: bool = False) -> pd.Series:
    """Convert a column for a formula, to floats or categories.

    Dates become days since 1970, and booleans 0 and 1.

    Parameters
    ----------
    frame : DataFrame
    name : str
        A column of `frame`.
    categorical : bool
        Return categories. Otherwise numbers mixed with a few words raise `InputError`.

    Returns
    -------
    Series

    Examples
    --------
    >>> as_variable(pd.DataFrame({"income": ["1,200.50", "NA"]}), "income").tolist()
    [1200.5, nan]
    """
    column = _get_column(frame, name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if categorical:
        return as_id(frame, name).astype("category")
    if column.dtype == "str" and contains_durations(column):
        return _convert_durations(frame, column)
    if column.dtype == "str" and is_mostly_dates(column):
        text, order = column, ReadOptions.from_frame(frame).dates
        column = parse_dates(text.mask(text.isin(MISSING_NUMBERS)), order)
        record_date_order(frame, name, text, column)
    if is_datetime64_any_dtype(column):
        add_note(frame, f"The dates in {name!r} enter the formula as days since 1970.")
        record_format(frame, name, is_date=True)
        return count_epoch_days(column)
    if column.dtype == "str" and _contains_padded_codes(column):
        add_note(frame, f"{name!r} has leading zeros, so its values are taken as categories.")
        return column.astype("category")
    if column.dtype == "str" and not _contains_quantities(column):
        return _merge_label_variants(frame, column).astype("category")
    if column.dtype == "str":
        reason = "which may be a code or a number. Put codes in C(), or write numbers like 12E+3."
        raise_on_cells(column, column.str.fullmatch(r"\d+E\d+"), reason)
    return as_number(frame, name)


def count_epoch_days(dates: pd.Series) -> pd.Series:
    """Convert dates to the numbers that a formula uses.

    Parameters
    ----------
    dates : Series
        Datetimes without a time zone.

    Returns
    -------
    Series
        Days since 1970-01-01.
    """
    return (dates - pd.Timestamp(0)) / pd.Timedelta(days=1)


def as_number(frame: pd.DataFrame, name: str) -> pd.Series:
    """Convert a column that must hold finite numbers. Value labels become their codes.

    Parameters
    ----------
    frame : DataFrame
    name : str
        A column of `frame`.

    Returns
    -------
    Series
        Floats. Durations are in days.

    Examples
    --------
    >>> as_number(pd.DataFrame({"weight": ["0,5", "2"]}), "weight").tolist()
    [0.5, 2.0]
    """
    column = get_uncategorised_column(frame, name)
    if is_datetime64_any_dtype(column):
        raise InputError(f"Column {name!r} should hold numbers, but holds dates. Name another.")
    if column.dtype == "str" and contains_durations(column, min_distinct=1):
        return _convert_durations(frame, column)
    if column.dtype == "str":
        number_text = NumberText.from_text(column)
        column = number_text.to_numbers(_get_decimal_mark(frame, column))
        number_text.require_explicit_signs(ReadOptions.from_frame(frame).accounting)
        record_number_format(frame, name, number_text)
    numbers = require_finite(column.astype(float))
    _report_sentinel(frame, numbers)
    return numbers


def require_finite(numbers: pd.Series) -> pd.Series:
    """Raise `InputError` if a value is infinite.

    Parameters
    ----------
    numbers : Series
        Floats, named after their column.

    Returns
    -------
    Series
        `numbers`, unchanged.
    """
    if (is_infinite := np.isinf(numbers)).any():
        example = format_first_flagged_row(numbers, is_infinite)
        raise InputError(
            f"Column {numbers.name!r} has an infinite value: {example}. "
            f"Correct it, or declare it with --missing={numbers[is_infinite].iloc[0]}."
        )
    return numbers


def as_id(frame: pd.DataFrame, name: str) -> pd.Series:
    """Convert a column that identifies groups or nodes.

    Parameters
    ----------
    frame : DataFrame
    name : str
        A column of `frame`.

    Returns
    -------
    Series
        Integers if all values are whole numbers. Text keeps its leading zeros.

    Examples
    --------
    >>> as_id(pd.DataFrame({"county": ["01001", " 01003"]}), "county").tolist()
    ['01001', '01003']
    """
    column = get_plain_column(frame, name)
    if column.dtype == "str" and frame[name].dtype != "category":
        column = _merge_label_variants(frame, column)
    known = column.dropna()
    if column.dtype.kind == "f" and ((known % 1 == 0) & (known.abs() < 2**63)).all():
        return column.astype("Int64" if column.hasnans else "int64")
    return column


def match_names(frame: pd.DataFrame, requested_names: Iterable[str]) -> pd.DataFrame:
    """Rename each column that differs from a requested name only in letter case or spacing.

    Parameters
    ----------
    frame : DataFrame
    requested_names : Iterable[str]
        The column names that the caller will use.

    Returns
    -------
    DataFrame
        A copy of `frame`, with its `attrs` keyed by the new names.

    Examples
    --------
    >>> list(match_names(pd.DataFrame(columns=["AGE", "sex"]), ["age"]))
    ['age', 'sex']
    """
    requested_names = list(dict.fromkeys(requested_names))
    keys, requested_keys = compute_name_keys(frame.columns), compute_name_keys(requested_names)
    renamed = {}
    for name, key in zip(requested_names, requested_keys, strict=True):
        if name not in frame and (keys == key).sum() == 1 and (requested_keys == key).sum() == 1:
            renamed[frame.columns[(keys == key).argmax()]] = name
    frame = frame.rename(columns=renamed)
    for key in frame.attrs.keys() & COLUMN_ATTRIBUTES if renamed else ():
        by_name = frame.attrs[key]
        frame.attrs[key] = type(by_name)({renamed.get(n, n): item for n, item in by_name.items()})
    for old, new in renamed.items():
        add_note(frame, f"Took the column {old!r} for {new!r}.")
    return frame


def _get_column(frame: pd.DataFrame, name: str) -> pd.Series:
    require_names([name], frame.columns)
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise InputError(f"Several columns are named {name!r}. Rename all but one.")
    require_supported(column)
    if column.dtype.kind == "m":
        return _convert_durations(frame, column)
    return column if isinstance(column.dtype, pd.CategoricalDtype) else _simplify_dtype(column)


def _convert_durations(frame: pd.DataFrame, column: pd.Series) -> pd.Series:
    record_format(frame, str(column.name), is_duration=True)
    return convert_to_days(frame, column)


def get_plain_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return a column as numbers, datetimes or stripped text, with categories as their labels.

    Parameters
    ----------
    frame : DataFrame
    name : str
        A column of `frame`.

    Returns
    -------
    Series
    """
    column = _get_column(frame, name)
    return _simplify_dtype(column.astype(object)) if column.dtype == "category" else column


def get_uncategorised_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return a column as numbers, datetimes or stripped text, with value labels as their codes.

    Parameters
    ----------
    frame : DataFrame
    name : str
        A column of `frame`.

    Returns
    -------
    Series
    """
    column = _get_column(frame, name)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    codes = frame.attrs.get("codes", {}).get(name)
    if codes and set(column.cat.categories) <= set(codes):
        skipped = [label for label, code in codes.items() if code is None]
        missing_clause = f", with {format_values(skipped)} as missing" if skipped else ""
        note = f"Used the codes behind the value labels of {name!r} as numbers{missing_clause}."
        add_note(frame, note)
        return column.astype(object).map(codes).astype(float)
    return _simplify_dtype(column.astype(object))


def _simplify_dtype(column: pd.Series) -> pd.Series:
    """Reduce pandas' many types to numbers, datetimes without a zone, and stripped text."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "c":
        raise InputError(f"Column {column.name!r} holds complex numbers. Give real ones.")
    kind = infer_dtype(column)
    if kind in ("date", "datetime", "datetime64") or column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).astype("datetime64[us]")
    if column.dtype == np.float64 or (is_numeric_dtype(column) and column.dtype.kind in "iu"):
        return column
    if kind == "integer":
        return column.astype("Int64" if column.dropna().max() < 2**63 else "str")
    if is_numeric_dtype(column) or kind in NUMERIC_OBJECTS:
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name)
    text = column.astype("str").str.strip()
    return text.mask(text == "")


def _get_decimal_mark(frame: pd.DataFrame, text: pd.Series) -> str | None:
    """Return the `decimal` option. For a frame that no file produced, the default is the point."""
    is_ambiguous = "source" in frame.attrs or text.str.contains(",", regex=False).any()
    return ReadOptions.from_frame(frame).decimal or (None if is_ambiguous else ".")


def _report_sentinel(frame: pd.DataFrame, numbers: pd.Series) -> None:
    """Note a value such as -999 that is far from all others. The value is not changed."""
    for code in SENTINELS & {numbers.min(), numbers.max()}:
        others = numbers[numbers != code]
        if min(abs(code - others.min()), abs(code - others.max())) > abs(code) / 2:
            count = format_count((numbers == code).sum(), "row")
            note = f"{numbers.name!r} is {code:g} in {count}, far from its other values."
            add_note(frame, f"{note} If that means missing, say so with --missing={code:g}.")


def _is_mostly_numeric(text: pd.Series) -> bool:
    """Whether numbers fill most rows, or make up nearly all of the distinct values."""
    row_counts = text.value_counts()
    number_text = NumberText.from_text(pd.Series(row_counts.index, dtype="str"))
    is_number, is_word = number_text.is_number.to_numpy(), number_text.is_non_numeric.to_numpy()
    if not is_number.any():
        return row_counts.empty
    fills_most_rows = row_counts[is_number].sum() >= row_counts[is_word].sum()
    return fills_most_rows or is_number.sum() > 4 * is_word.sum()


def _contains_padded_codes(text: pd.Series) -> bool:
    """Whether `text` holds zero-padded digits of one length above 2, such as postal codes."""
    known = text.dropna()
    is_digits = known.str.fullmatch(r"\d{3,}").all() and known.str.len().nunique() == 1
    return bool(is_digits and known.str.startswith("0").any())


def _contains_quantities(text: pd.Series) -> bool:
    """Whether `text` holds numbers rather than labels. Many values like "12 kg" are numbers."""
    distinct = pd.Series(text.dropna().unique(), dtype="str")
    has_unit = distinct.str.fullmatch(r"[$€£<>~]? ?-?\d[\d.,]* ?(%|[a-zA-Z°]{1,5})?")
    has_separator = distinct.str.contains(r"[ .,$€£%]")
    is_measurement = len(distinct) > 20 and (has_unit & has_separator).mean() > 0.5
    return is_measurement or _is_mostly_numeric(text)


def _merge_label_variants(frame: pd.DataFrame, text: pd.Series) -> pd.Series:
    """Normalize the labels, and apply the `letter_case` option to variants of one label."""
    labels = map_distinct(text, normalize_labels)
    letter_case = ReadOptions.from_frame(frame).letter_case
    if letter_case == "keep" or not (label_sets := find_label_variants(labels)):
        return labels
    canonical_spellings: dict[str, str] = {}
    distinct_sets = []
    for row_counts in label_sets:
        canonical, *others = row_counts
        if letter_case == "ignore" or canonical.lower().removesuffix(".") in BOOLEAN_WORDS:
            canonical_spellings |= dict.fromkeys(others, canonical)
        else:
            distinct_sets.append(row_counts)
    for row_counts in find_similar_words(distinct_sets):
        canonical, *others = row_counts
        if row_counts[canonical] < 2 * row_counts[others[0]]:
            raise InputError(
                f"Column {text.name!r} has the labels {format_values(row_counts)}, which differ "
                "only in letter case or a full stop. Give --letter-case ignore to merge them, or "
                "--letter-case keep if they are distinct. In Python, pass letter_case to wb.read."
            )
        canonical_spellings |= dict.fromkeys(others, canonical)
    distinct_sets = [s for s in distinct_sets if canonical_spellings.keys().isdisjoint(s)]
    if distinct_sets:
        add_note(
            frame,
            f"In {text.name!r}, labels such as {format_values(distinct_sets[0])} differ only in "
            "letter case or a full stop, and count as different. --letter-case ignore merges them.",
        )
    if canonical_spellings:
        old, new = format_values(canonical_spellings), format_values(canonical_spellings.values())
        advice = "" if letter_case else " --letter-case keep keeps them distinct."
        add_note(frame, f"Merged spellings in {text.name!r}: read {old} as {new}.{advice}")
    return labels.map(canonical_spellings).astype("str").fillna(labels)


def as_time(frame: pd.DataFrame, name: str, *, prefer_numbers: bool = False) -> pd.Series:
    """Convert a column that orders rows in time.

    Parameters
    ----------
    frame : DataFrame
    name : str
        A column of `frame`.
    prefer_numbers : bool
        Keep Stata's period counts and the codes of ordered labels as numbers, provided that they
        are in time order.

    Returns
    -------
    Series
        Numbers, or datetimes without a time zone. Durations are in days.

    Examples
    --------
    >>> as_time(pd.DataFrame({"day": ["31.01.2024"]}), "day").astype(str).tolist()
    ['2024-01-31']
    """
    order = ReadOptions.from_frame(frame).dates
    if (declared := _parse_coded_labels(frame, name, prefer_numbers)) is not None:
        return declared
    column = get_uncategorised_column(frame, name)
    if is_datetime64_any_dtype(column):
        return column
    if column.dtype == "str":
        column = column.mask(column.isin(MISSING_NUMBERS))
        if contains_durations(column, min_distinct=1) and not _is_year_and_period(column):
            return parse_durations(column) / pd.Timedelta(days=1)
        if not _is_mostly_numeric(column) or _is_year_and_period(column):
            return parse_times(column, order)
    numbers = as_number(frame, name)
    if unit := frame.attrs.get("period_units", {}).get(name):
        return numbers if prefer_numbers else _convert_stata_periods(numbers, unit)
    _raise_on_two_digit_years(numbers)
    times = parse_times(numbers, order)
    if is_datetime64_any_dtype(times):
        row = times.first_valid_index()
        example = f"{numbers[row]:.14g} as {times[row]:%Y-%m-%d}"
        add_note(frame, f"Read the numbers in {name!r} as dates, such as {example}.")
        return times
    known = numbers.dropna()
    if len(known) and re.search("(?i)date|datum|fecha", name) and known.between(3e4, 6e4).all():
        add_note(frame, f"Read the numbers in {name!r} as spreadsheet dates.")
        return pd.to_datetime(numbers, unit="D", origin="1899-12-30").dt.round("s")
    return numbers


def _raise_on_two_digit_years(numbers: pd.Series) -> None:
    """Reject 98, 99, 0, 1. `numbers` must be the whole column: a fold can have these values."""
    if (numbers.min(), numbers.max()) != (0, 99):
        return
    years = ((numbers + 50) % 100).dropna().drop_duplicates().sort_values()
    if len(years) < 70 and (years.diff().dropna() == 1).all():
        raise InputError(
            f"Column {numbers.name!r} may hold two-digit years, in which 99 comes before 0. "
            "Write years with four digits, or number the periods from 1."
        )


def _is_year_and_period(text: pd.Series) -> bool:
    """Whether `text` is written like 2010.10 or 2010:04."""
    return bool(text.dropna().str.fullmatch(r"(?:1[89]|2[01])\d\d[.:]\d\d?").all())


def _convert_stata_periods(counts: pd.Series, unit: str) -> pd.Series:
    """Stata counts periods from 0 in 1960, and its years have exactly 52 weeks."""
    years, indices = divmod(counts, 52 if unit == "week" else PERIODS_PER_YEAR[unit])
    return get_period_starts(1960 + years, indices + 1, unit).rename(counts.name)


def _parse_coded_labels(frame: pd.DataFrame, name: str, prefer_numbers: bool) -> pd.Series | None:
    """The times of an ordered categorical or a column with value labels; None for other columns."""
    column = frame.get(name)
    if not isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        return None
    levels = column.cat.categories
    codes = frame.attrs.get("codes", {}).get(name)
    if codes and set(levels) <= set(codes):
        numbers = pd.Series(codes, dtype=float).dropna().sort_values()
    elif column.cat.ordered and levels.inferred_type == "string":
        numbers = pd.Series(range(len(levels)), levels, dtype=float)
    else:
        return None
    labels = pd.Series(numbers.index, name=name, dtype="str")
    times = parse_ordered_labels(labels, ReadOptions.from_frame(frame).dates)
    if times is None:
        is_encoded = list(numbers) == list(range(1, len(numbers) + 1)) and len(numbers) > 2
        if codes and is_encoded and labels.is_monotonic_increasing:
            raise InputError(
                f"The codes of {name!r} number its labels alphabetically "
                f"({format_values(labels)}), which may not be their order in time. {ORDER_ADVICE} "
                "If the codes are in time order, save the column without its value labels."
            )
        times = parse_times(numbers.rename(name))
    elif times.is_monotonic_increasing and (prefer_numbers or times.dtype.kind != "M"):
        times = numbers
    indices = numbers.index.get_indexer(column.astype(object))
    return pd.Series(times.array.take(indices, allow_fill=True), column.index, name=name)


def as_binary(series: pd.Series, positive: object = None) -> tuple[pd.Series, str]:
    """Code a two-valued column as 0 and 1.

    Parameters
    ----------
    series : Series
        Numbers, booleans, text or categories. Missing values stay missing.
    positive : object
        The level coded as 1. By default that is "yes" or "true" in any spelling, else the level
        that is not a negation, else the later of the two.

    Returns
    -------
    tuple[Series, str]
        The codes as floats, and the label of the level coded as 1.

    Examples
    --------
    >>> values, level = as_binary(pd.Series(["Yes", "no", None]))
    >>> values.tolist(), level
    ([1.0, 0.0, nan], 'Yes')
    """
    column = series.astype("category").cat.remove_unused_categories()
    labels = [_format_level(level) for level in column.cat.categories]
    keys = [_normalize_level(label) for label in labels]
    # F and N are both spellings of no, and AA and Aa share a key, but each pair is two levels.
    is_yes_or_no = set(keys) - {""} == {"0", "1"}
    if not is_yes_or_no and len(set(keys)) < len(labels):
        keys = labels
    levels = list(dict.fromkeys(key for key in keys if key))
    if len(levels) > 2:
        raise InputError(
            f"A yes/no outcome needs two values, but {series.name!r} has {len(levels):,}: "
            f"{format_values(labels, 6)}. Recode it, declare the others with --missing, "
            "or choose another --family."
        )
    positive_key = _choose_positive_level(levels) if positive is None else _format_level(positive)
    if positive is not None and positive_key not in levels:
        positive_key = _normalize_level(positive_key)
    if positive is not None and positive_key not in levels:
        raise InputError(
            f"{series.name!r} has no level {positive!r} to count as 1. "
            f"Choose from {format_values(labels)}."
        )
    # The last entry serves the code -1 of a missing value.
    values = np.array([*(float(key == positive_key) if key else np.nan for key in keys), np.nan])
    coded = pd.Series(values[column.cat.codes], index=series.index, name=series.name)
    return coded, labels[keys.index(positive_key)] if positive_key in keys else positive_key


def _format_level(level: object) -> str:
    if isinstance(level, float) and level.is_integer():
        return str(int(level))
    return str(level).strip()


def _normalize_level(label: str) -> str:
    word = label.casefold().removesuffix(".").removesuffix(".0")
    return "1" if word in YES_WORDS else "0" if word in NO_WORDS else word


def _choose_positive_level(levels: list[str]) -> str:
    if set(levels) <= {"0", "1"}:
        return "1"
    if all(re.fullmatch(r"-?[\d.]+", level) for level in levels):
        return max(levels, key=float)
    affirmative = [level for level in levels if level != "0" and not NEGATION.match(level)]
    return "1" if "1" in levels else (affirmative or levels)[-1]
