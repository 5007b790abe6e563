"""Class probabilities as columns: each probability, the likeliest class and the plausible ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray
from workbench.prediction.intervals import PROBABILITIES, HeldOutErrors

PROBABILITY_PREFIX = "probability_"


def build_prediction_columns(
    observed: FloatArray, predicted: FloatArray, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the columns of predictions.csv from `observed` on.

    Parameters
    ----------
    observed, predicted : ndarray
        With `classes`, their codes and their probabilities.
    classes : list of str
        The labels of an ordinal or multinomial outcome; otherwise empty.

    Returns
    -------
    dict
        `observed` and `predicted`. With `classes`, these are labels, and each class has a column.
    """
    if not classes:
        return {"observed": observed, "predicted": predicted}
    return {
        "observed": pd.Categorical.from_codes(observed.astype(int), classes),
        "predicted": pd.Categorical.from_codes(predicted.argmax(axis=1), classes),
        **_name_probabilities(predicted, classes),
    }


def tabulate_class_predictions(
    probabilities: FloatArray, classes: Sequence[str], errors: HeldOutErrors, level: float
) -> pd.DataFrame:
    """Return the likeliest class, the plausible ones and each probability, for new rows.

    A class is plausible if it is the likeliest, or if its probability reaches that which the
    fraction `level` of the held-out rows gave their own class (Sadinle, Lei and Wasserman 2019).

    Parameters
    ----------
    probabilities : ndarray of shape (rows, classes)
    classes : list of str
    errors : HeldOutErrors
    level : float

    Returns
    -------
    DataFrame
        `predicted`; `low` and `high` for ordered classes, else `plausible`; the probabilities.
    """
    is_ordered, likeliest = get_family(errors.family).is_ordered, probabilities.argmax(axis=1)
    is_plausible = 1 - probabilities <= np.interp(level, PROBABILITIES, errors.quantiles[0])
    is_plausible[np.arange(len(likeliest)), likeliest] = True
    codes = {"predicted": likeliest}
    if is_ordered:
        codes["low"] = is_plausible.argmax(axis=1)
        codes["high"] = len(classes) - 1 - is_plausible[:, ::-1].argmax(axis=1)
    columns = {k: pd.Categorical.from_codes(v, classes, is_ordered) for k, v in codes.items()}
    if not is_ordered:
        masks, indices = np.unique(is_plausible, axis=0, return_inverse=True)
        texts = np.array(["; ".join(np.array(classes)[mask]) for mask in masks], dtype=object)
        columns["plausible"] = pd.array(texts[indices], dtype="str")
    return pd.DataFrame(columns | _name_probabilities(probabilities, classes))


def _name_probabilities(probabilities: FloatArray, classes: Sequence[str]) -> dict[str, FloatArray]:
    names = (PROBABILITY_PREFIX + label for label in classes)
    return dict(zip(names, probabilities.T, strict=True))
