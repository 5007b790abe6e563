"""Categories: the levels of the training rows, and each one's share of the weight."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cv_schemes.errors import require_names
from cv_schemes.typing import FloatArray, IndexArray


def is_categorical(values: pd.Series) -> bool:
    """Test a column's type.

    Parameters
    ----------
    values : Series
        One column of a table.

    Returns
    -------
    bool
        Whether it holds text, booleans or declared categories.
    """
    if values.dtype == object:
        numbers = ("integer", "floating", "mixed-integer-float", "decimal")
        return pd.api.types.infer_dtype(values) not in numbers
    return values.dtype.kind not in "iufcmM"


def format_level(value: object) -> str:
    """Return the label of the level `value`, which is the same for 2 and 2.0.

    Parameters
    ----------
    value : object

    Returns
    -------
    str
    """
    if type(value) is str:
        return value
    is_integer = isinstance(value, float | np.floating) and float(value).is_integer()
    return f"{value + 0:.0f}" if is_integer else str(value)  # type: ignore[operator]


def encode_levels(values: pd.Series) -> tuple[IndexArray, list[str]]:
    """Encode a column as level codes.

    Parameters
    ----------
    values : Series

    Returns
    -------
    tuple[ndarray of int, list[str]]
        The codes, -1 if missing, and their labels: in the declared order if any, else sorted.
    """
    if isinstance(array := values.array, pd.Categorical):  # Ten times as fast as `factorize`.
        is_present = np.zeros(len(array.categories) + 1, dtype=bool)
        is_present[array.codes] = True
        codes = np.append(is_present[:-1].cumsum() - 1, -1)[array.codes]
        distinct = array.categories.to_numpy(object)[is_present[:-1]]
    else:
        codes, distinct = pd.factorize(values, sort=True)
    return codes, [format_level(value) for value in distinct.tolist()]


def find_level(reference: object, labels: list[str]) -> str | None:
    """Find the label that a `ref=` option names.

    Parameters
    ----------
    reference : object
    labels : list[str]

    Returns
    -------
    str or None
        The label with the same spelling, or else the only one with the same numeric value.

    Examples
    --------
    >>> find_level("-1.0", ["-1", "0"]), find_level(1, ["False", "True"]), find_level(2, ["a"])
    ('-1', 'True', None)
    """
    if format_level(reference) in labels:
        return format_level(reference)
    texts = pd.Series([format_level(reference), *labels]).str.lower()
    texts = texts.replace({"true": "1", "false": "0"})
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(dtype=float)
    equal = np.flatnonzero(numbers[1:] == numbers[0])
    return labels[equal[0]] if len(equal) == 1 else None


def require_level(reference: object, labels: list[str]) -> None:
    """Raise `InputError` unless `find_level` finds `reference` among `labels`.

    Parameters
    ----------
    reference : object
    labels : list[str]
    """
    if find_level(reference, labels) is None:
        require_names([format_level(reference)], labels, "level")


@dataclass(frozen=True)
class Levels:
    """The levels of the training rows. An unseen level gets the code `len(labels)`.

    Parameters
    ----------
    labels : list[str]
        The reference level first.
    shares : list[float]
        Each level's fraction of the training weight.
    """

    labels: list[str]
    shares: list[float]

    @classmethod
    def from_values(
        cls, values: pd.Series, weights: FloatArray, reference: object = None
    ) -> Levels:
        """Learn the levels of a column.

        Parameters
        ----------
        values : Series
            The training values, none of them missing.
        weights : ndarray
        reference : object
            The level to put first, if it occurs.

        Returns
        -------
        Levels
        """
        codes, labels = encode_levels(values)
        totals: dict[str, float] = {}
        if reference is not None and (label := find_level(reference, labels)) is not None:
            totals[label] = 0.0
        elif reference is not None and isinstance(values.dtype, pd.CategoricalDtype):
            # A fold may lack the reference level, but the whole table must have it.
            require_level(reference, [format_level(value) for value in values.cat.categories])
        for name, share in zip(labels, np.bincount(codes, weights) / weights.sum(), strict=True):
            totals[name] = totals.get(name, 0.0) + float(share)
        return cls(list(totals), list(totals.values()))

    def sort_labels(self) -> Levels:
        """Return a copy with the levels sorted by label.

        Returns
        -------
        Levels
        """
        pairs = sorted(zip(self.labels, self.shares, strict=True))
        return Levels([name for name, _ in pairs], [share for _, share in pairs])

    def get_codes(self, values: pd.Series) -> IndexArray:
        """Return the level code of each of `values`, matched by label.

        Parameters
        ----------
        values : Series

        Returns
        -------
        ndarray of int
            An unseen level has the code `len(labels)`.
        """
        codes, labels = encode_levels(values)
        known = [self._code_by_label.get(label, len(self.labels)) for label in labels]
        return np.array(known, dtype=np.intp)[codes]

    @cached_property
    def _code_by_label(self) -> dict[str, int]:
        """Each label's code. New rows may spell True as 1 and False as 0, or the reverse."""
        codes = {name: code for code, name in enumerate(self.labels)}
        for boolean, number in (("False", "0"), ("True", "1")):
            if (known := codes.get(boolean, codes.get(number))) is not None:
                codes = {boolean: known, number: known} | codes
        return codes
