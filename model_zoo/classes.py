"""The classes of an ordinal or multinomial outcome: codes, limits, and classes without rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.families import FAMILIES, Family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.diagnostics import format_names
from model_zoo.formula import Formula

# A multinomial fit's time grows with the square of its classes. An ordinal one has one slope per
# column however many there are, and a scale from 0 to 100 is common in surveys.
MAX_UNORDERED_CLASSES, MAX_ORDERED_CLASSES = 30, 101


def is_multiclass(family_name: object) -> bool:
    """Return whether `family_name` names a multiclass family. Any other value gives False."""
    family = FAMILIES.get(family_name) if isinstance(family_name, str) else None
    return family is not None and family.is_multiclass


def refuse_multiclass(family: Family, subject: str, remedy: str) -> None:
    """Raise `InputError` if `family` is multiclass.

    Parameters
    ----------
    family : Family
    subject : str
        The model, step or term that cannot take such an outcome.
    remedy : str
        A sentence that says what to do.
    """
    if family.is_multiclass:
        raise InputError(f"{subject} does not support the {family.name} family. {remedy}")


def check_class_formula(formula: Formula, family: Family) -> None:
    """Raise `InputError` if `family` is multiclass and `formula` has a term that it cannot take."""
    if formula.absorbed:
        subject = f"Absorbing {', '.join(formula.absorbed_names)} after |"
        refuse_multiclass(family, subject, "Write each factor as a term, as in y ~ x + C(g).")
    if formula.random:
        remedy = "Leave it out and declare the groups with --group, or write it as C(g)."
        refuse_multiclass(family, f"The random effect {formula.random[0].text}", remedy)
    if smooths := [factor for factor in formula.factors if factor.is_smooth]:
        remedy = "Use a fixed spline such as cr(x, 4)."
        refuse_multiclass(family, f"The penalised smooth {smooths[0]}", remedy)
    if formula.offsets and not family.is_ordered:
        refuse_multiclass(family, "An offset", "Write its variable as an ordinary term.")


def check_class_count(labels: Sequence[Any], family: Family, name: str) -> None:
    """Raise `InputError` if the outcome `name` has more class `labels` than `family` allows."""
    limit = MAX_ORDERED_CLASSES if family.is_ordered else MAX_UNORDERED_CLASSES
    if len(labels) > limit:
        raise InputError(
            f"The outcome {name!r} has {len(labels):,} classes, such as {labels[0]!r}, and the "
            f"{family.name} family takes at most {limit}. Merge the rare classes, or choose "
            "another family if the values are continuous."
        )


def encode_classes(y: Any, family: Family, classes: Any) -> tuple[FloatArray, FloatArray]:
    """Code an outcome from 0.

    Parameters
    ----------
    y : Series, Categorical or array of shape (rows,)
        Without missing values.
    family : Family
    classes : sequence or None
        Every class, in order. By default those in `y`: in the order of its categories, else sorted.

    Returns
    -------
    codes : array of float
    classes : array
    """
    values = pd.Series(y)
    if classes is None:
        is_number = pd.api.types.is_numeric_dtype(values.infer_objects())
        if family.is_ordered and not (is_number or getattr(values.dtype, "ordered", False)):
            raise InputError(
                f"The order of the classes of y ({format_names(list(map(str, values.unique())))}) "
                "is unknown. Pass classes=[lowest, ..., highest], or an ordered categorical."
            )
        classes = pd.factorize(values, sort=True)[1].tolist()
    index = pd.Index(list(classes))
    if index.has_duplicates:
        raise InputError(f"classes lists {index[index.duplicated()][0]!r} twice. List each once.")
    check_class_count(index.tolist(), family, "y")
    codes = index.get_indexer(values)
    if (codes < 0).any():
        raise InputError(
            f"y holds {values[codes < 0].tolist()[0]!r}, which is not among the classes "
            f"{index.tolist()}. Add it to classes, or correct those rows."
        )
    return codes.astype(float), index.to_numpy()


@dataclass(frozen=True)
class PresentClasses:
    """The classes that have training rows. A model is fitted to these alone.

    Each other class counts as half a training row, whatever the predictors are.

    Parameters
    ----------
    codes : list of int
        Their codes among all classes, in increasing order.
    class_count : int
        The number of all classes.
    row_count : int
        The number of training rows.

    Examples
    --------
    >>> present = PresentClasses.from_outcome(np.array([0, 2]), 3)
    >>> present.expand_probabilities(np.array([[0.5, 0.5]]))
    array([[0.4, 0.2, 0.4]])
    """

    codes: list[int]
    class_count: int
    row_count: int

    @classmethod
    def from_outcome(cls, y: FloatArray, class_count: int) -> PresentClasses:
        """Return the classes in the training codes `y`, out of `class_count`."""
        return cls(np.flatnonzero(np.bincount(y.astype(np.intp))).tolist(), class_count, len(y))

    @property
    def absent_codes(self) -> IndexArray:
        """The codes of the classes without training rows."""
        return np.setdiff1d(np.arange(self.class_count), self.codes)

    def compress_codes(self, y: FloatArray) -> FloatArray:
        """Return the training codes `y` as consecutive codes of the present classes."""
        return np.searchsorted(self.codes, y).astype(float)

    def expand_probabilities(self, probabilities: FloatArray) -> FloatArray:
        """Return the probabilities of all classes, from the `probabilities` of the present ones."""
        if not (absent_count := len(self.absent_codes)):
            return probabilities
        counts = np.full((len(probabilities), self.class_count), 0.5)
        counts[:, self.codes] = self.row_count * probabilities
        return counts / (self.row_count + 0.5 * absent_count)
