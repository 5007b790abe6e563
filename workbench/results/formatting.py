"""Numbers, headings and warnings as several results word them."""

from typing import Any

import numpy as np
import pandas as pd

from model_zoo.diagnostics import format_names

MAX_EXTRA_DECIMALS = 4


def format_estimate(value: Any, decimals: int = 3) -> str:
    """Format an estimate and its interval for a sentence.

    Parameters
    ----------
    value : object
        Has the attributes `estimate`, `low` and `high`.
    decimals : int
        For a score, `Scorer.decimals`.

    Returns
    -------
    str

    Examples
    --------
    >>> from cv_schemes.scoring import Estimate
    >>> format_estimate(Estimate(0.5, 0.25, 0.75))
    '0.500 (0.250 to 0.750)'
    >>> format_estimate(Estimate(0.01, -0.0004, 0.02))
    '0.010 (-0.0004 to 0.020)'
    >>> format_estimate(Estimate(0, -1e-17, 1e-17))
    '0.000 (0.000 to 0.000)'
    """
    estimate = _format_decimal(value.estimate, decimals)
    if pd.isna(value.low):
        return f"{estimate} (too few units for an interval)"
    low, high = (_format_decimal(limit, decimals) for limit in (value.low, value.high))
    return f"{estimate} ({low} to {high})"


def _format_decimal(value: float, decimals: int) -> str:
    """Add up to `MAX_EXTRA_DECIMALS` if `value` would round to 0, which would hide its sign."""
    counts = range(decimals, decimals + MAX_EXTRA_DECIMALS + 1)
    count = next((count for count in counts if round(float(value), count)), decimals)
    return f"{value:z.{count}f}"


MIN_DEGREES_OF_FREEDOM = 4
HEADINGS = {
    "term": "Term",
    "class": "Class",
    "model": "Model",
    "scale": "Scale",
    "estimate": "Estimate",
    "effect": "Effect",
    "se": "Standard error",
    "model_se": "Textbook error",
    "df": "Degrees of freedom",
    "low": "Low",
    "high": "High",
    "p_value": "p-value",
    "test": "Test",
    "statistic": "Statistic",
    "terms": "Terms tested",
    "kind": "Distribution",
}


def format_p_value(p_value: float) -> str:
    """Format `p_value` for a sentence.

    Examples
    --------
    >>> format_p_value(0.0432), format_p_value(1e-9)
    ('p = 0.043', 'p < 0.001')
    """
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def format_number(value: float, spread: float) -> str:
    """Format a number with three digits, or enough to resolve a tenth of `spread`.

    Parameters
    ----------
    value, spread : float
        In the same units.

    Returns
    -------
    str

    Examples
    --------
    >>> format_number(0.12345, 1), format_number(12345.6, 40)
    ('0.123', '12346')
    """
    digit_count = np.ceil(np.log10(abs(value) / spread)) + 2 if value and spread > 0 else 3
    return f"{float(f'{value:.{int(np.clip(digit_count, 3, 8))}g}'):.12g}"


def format_interval(row: pd.Series) -> str:
    """Format the estimate, low and high of `row` for a sentence, in any units.

    Examples
    --------
    >>> format_interval(pd.Series({"estimate": 0.12345, "low": 0.1, "high": 0.2}))
    '0.123 (0.1 to 0.2)'
    >>> format_interval(pd.Series({"estimate": 12345.6, "low": 900, "high": 23800}))
    '12,300 (900 to 23,800)'
    """
    if np.isnan(row["estimate"]):
        return "not identified"
    estimate, low, high = (
        f"{float(format_number(row[name], row['high'] - row['low'])):,.12g}"
        for name in ("estimate", "low", "high")
    )
    return f"{estimate} (no interval)" if np.isnan(row["low"]) else f"{estimate} ({low} to {high})"


def label_rows(table: pd.DataFrame) -> pd.Series:
    """Return the `term` of each row of `table`, after its `class` if it has one.

    Examples
    --------
    >>> label_rows(pd.DataFrame({"class": ["Labour", None], "term": "age"})).tolist()
    ['Labour: age', 'age']
    """
    if "class" not in table:
        return table["term"]
    return (table["class"] + ": ").fillna("") + table["term"]


def list_interval_warnings(table: pd.DataFrame) -> list[str]:
    """Warn about terms with no standard error, or with few degrees of freedom.

    Parameters
    ----------
    table : DataFrame
        Has the columns term, estimate, se and df.

    Returns
    -------
    list of str
    """
    terms, has_se = label_rows(table), table["se"].notna()
    missing_se_terms = terms[table["estimate"].notna() & ~has_se].unique()
    low_df_terms = terms[has_se & (table["df"] < MIN_DEGREES_OF_FREEDOM)].unique()
    warnings = []
    if len(missing_se_terms):
        warnings.append(
            f"No standard error for {format_names(list(missing_se_terms))}: the estimate rests "
            "on a single unit of the dependence, or the outcome is predicted perfectly. If the "
            "units are very few (two periods, say), put them in the formula with C(), undeclared."
        )
    if len(low_df_terms):
        warnings.append(
            f"Few independent units inform {format_names(list(low_df_terms))} "
            f"(under {MIN_DEGREES_OF_FREEDOM} degrees of freedom). "
            "The intervals are wide for that reason, and less exact."
        )
    return warnings
