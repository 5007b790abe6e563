"""Out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cv_schemes.families import get_family
from cv_schemes.scoring.within import condition_on_new_levels
from cv_schemes.typing import FloatArray, IndexArray, Split


@dataclass(frozen=True)
class HeldOutEffects:
    """The reference of a within score, with one entry per entry of a `HeldOut`.

    Attributes
    ----------
    predicted : array
        The means that the absorbed effects alone predict, with any offset.
    new_levels : list of arrays of int
        From `cv_schemes.scoring.within.find_new_levels`.
    """

    predicted: FloatArray
    new_levels: list[IndexArray]

    @classmethod
    def from_held_out(cls, held: HeldOut, new_levels: list[IndexArray]) -> HeldOutEffects:
        """Return the reference with `new_levels`, from the predictions `held` of the effects."""
        return cls(held.within_predicted, new_levels)


@dataclass(frozen=True)
class HeldOut:
    """Out-of-fold predictions, one per test row and split. A row may appear any number of times.

    Attributes
    ----------
    row, split : array of int
        The indices of the row and of the split.
    predicted : array
        On the scale of the mean. For a class outcome, a matrix with one column per class.
    effects : HeldOutEffects, optional
        Required by the within metrics.
    conditional : array, optional
        The means at a typical effect of each new level, which the within metrics score in place of
        `predicted`. A probability that is averaged over the possible effects has flatter slopes.
    """

    row: IndexArray
    split: IndexArray
    predicted: FloatArray
    effects: HeldOutEffects | None = None
    conditional: FloatArray | None = None

    @classmethod
    def gather(
        cls,
        splits: Sequence[Split],
        predictions: Sequence[FloatArray],
        conditional: Sequence[FloatArray | None] = (),
    ) -> HeldOut:
        """Concatenate `predictions` and `conditional`, with one array per test set of `splits`."""
        parts = [part for part in conditional if part is not None]
        tests = [test for _, test in splits]
        return cls(
            row=np.concatenate(tests),
            split=np.repeat(np.arange(len(tests)), [len(test) for test in tests]),
            predicted=np.concatenate(predictions).astype(float),
            conditional=np.concatenate(parts) if parts else None,
        )

    def select_entries(self, entries: IndexArray) -> HeldOut:
        """Return the predictions at `entries`, which are indices or a mask."""
        effects = self.effects and HeldOutEffects(
            self.effects.predicted[entries], [codes[entries] for codes in self.effects.new_levels]
        )
        conditional = None if self.conditional is None else self.conditional[entries]
        return HeldOut(
            self.row[entries], self.split[entries], self.predicted[entries], effects, conditional
        )

    @property
    def is_conditioned(self) -> bool:
        """Whether this is a result of `condition_on_new_levels`."""
        return self.effects is not None and not self.effects.new_levels

    @property
    def within_predicted(self) -> FloatArray:
        """The means that a within metric starts from."""
        return self.predicted if self.conditional is None else self.conditional

    def condition_on_new_levels(self, family: str, y: FloatArray, weights: FloatArray) -> HeldOut:
        """Return a copy whose deviances are within losses. `y` and `weights` cover all rows."""
        if self.effects is None or not np.isfinite(self.predicted).all():
            return self
        outcome = get_family(family), y[self.row], weights[self.row]
        predicted, reference = (
            condition_on_new_levels(*outcome, means, self.effects.new_levels)
            for means in (self.within_predicted, self.effects.predicted)
        )
        return HeldOut(self.row, self.split, predicted, HeldOutEffects(reference, []))


def intersect_folds(held_outs: Sequence[HeldOut]) -> list[HeldOut]:
    """Align sets of predictions, so that two rows share a fold only if they do in every set.

    Parameters
    ----------
    held_outs : list of HeldOut
        A row's k-th test in one is matched with its k-th test in the others, cyclically.

    Returns
    -------
    list of HeldOut
        With equal `row` and `split`.
    """
    row_count = max(held.row.max(initial=0) for held in held_outs) + 1
    counts = np.array([np.bincount(held.row, minlength=row_count) for held in held_outs])
    entry_counts = counts.max(axis=0) * counts.all(axis=0)
    row = np.repeat(np.arange(row_count), entry_counts)
    occurrence = np.arange(len(row)) - (np.cumsum(entry_counts) - entry_counts)[row]
    fold, predictions = np.zeros(len(row), dtype=np.intp), []
    for held, count in zip(held_outs, counts, strict=True):
        order = np.lexsort((held.split, held.row))
        index = order[(np.cumsum(count) - count)[row] + occurrence % count[row]]
        keys = fold * (held.split.max(initial=0) + 1) + held.split[index]
        fold = np.unique(keys, return_inverse=True)[1]
        predictions.append(held.predicted[index])
    return [HeldOut(row, fold, predicted) for predicted in predictions]
