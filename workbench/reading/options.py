"""The options of `read`, and their validation."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from workbench.reading.labels import compute_name_keys

SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
DECIMAL_NAMES = {"comma": ",", "point": ".", "dot": "."}


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `read`, which documents them. None means inferred from the file."""

    missing: tuple[str, ...] = ()
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    sheet: str | int | None = None
    layer: str | None = None
    crs: str | None = None
    letter_case: str | None = None
    accounting: bool | None = None
    untyped: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.separator is not None and (
            len(self.separator.encode()) != 1 or self.separator in '"\r\n'
        ):
            raise InputError(
                f"--separator is {self.separator!r}. Give one character, or tab or space."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {self.decimal!r}. Give '.' or ','.")
        if self.dates not in (None, "dmy", "mdy", "ymd"):
            raise InputError(f"--dates is {self.dates!r}. Give dmy, mdy or ymd.")
        if self.letter_case not in (None, "keep", "ignore"):
            raise InputError(f"--letter-case is {self.letter_case!r}. Give keep or ignore.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"--encoding is {self.encoding!r}. Give a name such as utf-8, cp1252 or shift_jis."
            ) from None

    def select_untyped(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that `untyped` lists, in any letter case or spacing."""
        names, listed_keys = list(names), set(compute_name_keys(self.untyped))
        return list(compress(names, compute_name_keys(names).isin(listed_keys)))

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> ReadOptions:
        """Return the options that `frame` was read with, or the defaults."""
        return cls(**frame.attrs.get("reading", {}))


def as_list(value: Any) -> list[Any]:
    """Convert an option's value to a list.

    Parameters
    ----------
    value : Any
        A list, comma-separated text, a scalar or None.

    Returns
    -------
    list[Any]

    Examples
    --------
    >>> as_list("a, b"), as_list(-99), as_list(None)
    (['a', 'b'], [-99], [])
    """
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return list(value) if pd.api.types.is_list_like(value) else [] if value is None else [value]


@dataclass(frozen=True)
class RowOptions:
    """The options that select the data rows of a text file or worksheet.

    Parameters
    ----------
    header_row : int or None
        A row number, counted from 1.
    skip_rows : tuple[str, ...]
        Selectors, each a row number ("7"), a range ("2-4") or the text of a cell.
    keep_rows : tuple[str, ...]
        Selectors of the rows that are records.
    """

    header_row: int | None = None
    skip_rows: tuple[str, ...] = ()
    keep_rows: tuple[str, ...] = ()

    def is_excluded(self, row_number: int) -> bool:
        """Whether `header_row` or a number in `skip_rows` excludes the row from the table."""
        ranges = filter(None, map(_parse_range, self.skip_rows))
        return row_number < (self.header_row or 0) or any(row_number in span for span in ranges)


def select_rows(cells: pd.DataFrame, selectors: tuple[str, ...], flag: str) -> np.ndarray:
    """Find the rows that match any selector.

    Parameters
    ----------
    cells : DataFrame
        A grid of text.
    selectors : tuple[str, ...]
        As in `RowOptions`. One that matches no row raises `InputError`.
    flag : str
        The option's name, for that error.

    Returns
    -------
    ndarray
        One boolean per row.
    """
    mask = np.zeros(len(cells), dtype=bool)
    for selector in selectors:
        if (span := _parse_range(selector)) is not None:
            row_numbers = np.arange(1, len(cells) + 1)
            matches = (row_numbers >= span.start) & (row_numbers < span.stop)
        else:
            matches = (cells == selector).any(axis=1).to_numpy()
        if not selector or not matches.any():
            raise InputError(
                f"{flag} has {selector!r}, which matches no row. Give a row number from 1 to "
                f"{len(cells)}, a range such as 2-4, or the text of a cell."
            )
        mask |= matches
    return mask


def _parse_range(selector: str) -> range | None:
    match = re.fullmatch(r"(\d{1,12})(?:-(\d{1,12}))?", selector)
    return range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
