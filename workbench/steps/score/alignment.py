"""Matching the `row` and `split` of external predictions to a study's test sets."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.typing import IndexArray
from workbench.reading.notes import format_count
from workbench.study import Study


@dataclass(frozen=True)
class FoldEntries:
    """The pairs of a row and a split that a study's primary scheme tests.

    Entries are in the order of `HeldOut.gather`. Row numbers are those of folds.csv.
    """

    study: Study

    @cached_property
    def row(self) -> IndexArray:
        """Each entry's index among the used rows."""
        return np.concatenate([test for _, test in self.study.get_splits()])

    @cached_property
    def split(self) -> IndexArray:
        """Each entry's split."""
        sizes = [len(test) for _, test in self.study.get_splits()]
        return np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def _keys(self) -> pd.Index:
        return pd.Index(self.split * len(self.study.input_table) + self.study.rows[self.row])

    def align_predictions(self, row: IndexArray, split: IndexArray, source: str) -> IndexArray:
        """Find each entry's prediction, or raise `InputError` with the cause of a mismatch.

        Parameters
        ----------
        row, split : array of int
            The numbers beside one model's predictions.
        source : str
            How messages refer to those predictions.

        Returns
        -------
        array of int
            Indices into `row`, one per entry.
        """
        entries = self._find_entries(row, split)
        if (entries < 0).any():
            cause = self._explain_numbering(row, split) or self._explain_extras(row, split, entries)
            raise InputError(f"{source} {cause}")
        counts = np.bincount(entries, minlength=len(self.row))
        if (is_repeated := counts > 1).any():
            raise InputError(
                f"{source} have duplicates for {self._describe_entries(is_repeated)}. Give one "
                "prediction each; for several models, name them in a column 'model'."
            )
        if (is_missing := counts == 0).any():
            raise InputError(f"{source} {self._explain_missing(is_missing)}")
        return np.argsort(entries)

    def _find_entries(self, row: IndexArray, split: IndexArray) -> IndexArray:
        """Return the entry of each pair of `row` and `split`, or -1."""
        row_count = len(self.study.input_table)
        is_in_range = (row >= 0) & (row < row_count) & (split >= 0) & (split <= self.split[-1])
        return self._keys.get_indexer(np.where(is_in_range, split * row_count + row, -1))

    def _describe_entries(self, is_selected: IndexArray) -> str:
        first = is_selected.argmax()
        return (
            f"{is_selected.sum():,} of the {len(self.row):,} test rows, such as row "
            f"{self.study.rows[self.row[first]]} in split {self.split[first]}"
        )

    def _explain_numbering(self, row: IndexArray, split: IndexArray) -> str:
        """Return the other numbering under which the predictions cover the test sets, if any."""
        used = self.study.rows
        for is_renumbered, row_shift, split_shift in product((False, True), (0, 1), (0, 1)):
            candidate = row - row_shift
            if is_renumbered:
                is_in_range = (candidate >= 0) & (candidate < len(used))
                candidate = np.where(is_in_range, used.take(candidate, mode="clip"), -1)
            if (self._find_entries(candidate, split - split_shift) < 0).any():
                continue
            if is_renumbered:
                return (
                    f"number the {len(used):,} rows that the study uses, but folds.csv numbers all "
                    f"{len(self.study.input_table):,} rows of the data, from 0. Copy 'row' and "
                    "'split' from folds.csv."
                )
            names = [name for name, shift in (("row", row_shift), ("split", split_shift)) if shift]
            return (
                f"count {' and '.join(f'{name}s' for name in names)} from 1, but folds.csv counts "
                f"from 0. Subtract 1 from {' and '.join(map(repr, names))}."
            )
        return ""

    def _explain_extras(self, row: IndexArray, split: IndexArray, entries: IndexArray) -> str:
        """Describe the predictions that match no entry."""
        study, splits = self.study, self.study.get_splits()
        for name, values, count in (
            ("split", split, len(splits)),
            ("row", row, len(study.input_table)),
        ):
            if (is_outside := (values < 0) | (values >= count)).any():
                is_from_one = values.min() >= 1 and values.max() == count
                cause = (
                    f"They seem to count {name}s from 1: subtract 1, and keep only the test rows."
                    if is_from_one
                    else "Check that the data and the folds have not changed since the export."
                )
                return (
                    f"include {name} {values[is_outside][0]}, but folds.csv has {name}s 0 to "
                    f"{count - 1}. {cause}"
                )
        extras = np.flatnonzero(entries < 0)
        first_row, first_split = row[extras[0]], split[extras[0]]
        if first_row not in study.rows:
            reasons = ", ".join(study.dropped)
            kind = f"a row that the study dropped ({reasons})"
        elif first_row in study.rows[splits[first_split][0]]:
            kind = "a training row, whose score would be too good"
        else:
            kind = "excluded from that split, because it is too near or too far from the test rows"
        is_complete = len(np.unique(entries[entries >= 0])) == len(self.row)
        remedy = "Keep only the rows whose role in folds.csv is 'test'."
        if not is_complete:
            remedy += " If they are those, the data or the folds have changed since the export."
        return (
            f"include {format_count(len(extras), 'row')} outside the test sets: row {first_row} in "
            f"split {first_split} is {kind}. {remedy}"
        )

    def _explain_missing(self, is_missing: IndexArray) -> str:
        absent = np.flatnonzero(np.bincount(self.split, ~is_missing) == 0)
        cause = "A model may have dropped rows with missing values or new levels."
        if len(absent):
            cause = f"Split {absent[0]} has no prediction at all; splits count from 0."
        if is_missing.mean() > 0.5:
            cause += " If there is a column 'model', give each model one name in all its lines."
        return (
            f"are missing for {self._describe_entries(is_missing)}. {cause} Predict every test "
            "row, since a score on the other rows could not be compared."
        )
