"""A formula's fixed and random effects, apart from its terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.families import Family
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.base import TrainingData
from model_zoo.cross_validation import predict_conditional
from model_zoo.formula import Formula, RandomEffect, parse, quote_name
from model_zoo.linear.groups import Groups
from model_zoo.registry import model_for, restore

LINK_COLUMN = "(link)"
# A scheme holds a factor out if fewer test rows than this fraction have a level from training.
MIN_KNOWN_FRACTION = 0.1


def build_effects_model(formula: Formula, family: str) -> Any:
    """Build the reference of the within score: the absorbed effects and offsets of `formula`.

    Parameters
    ----------
    formula : Formula
    family : str

    Returns
    -------
    Model
        Unfitted.
    """
    return model_for(replace(formula, terms=(), random=()).rhs, family=family)


def untransform_terms(formula: Formula) -> str:
    """Return `formula.untransformed` with the random effects of `formula`.

    Parameters
    ----------
    formula : Formula

    Returns
    -------
    str
    """
    if not formula.random:
        return formula.untransformed
    return parse(formula.untransformed).add_terms(*formula.random).rhs


def encode_absorbed(formula: Formula, X: pd.DataFrame) -> list[IndexArray]:
    """Return the level codes of the rows `X`, one array per absorbed factor of `formula`.

    Parameters
    ----------
    formula : Formula
    X : DataFrame

    Returns
    -------
    list of arrays of int
    """
    return [Groups.from_columns(X, columns)[1] for columns in formula.absorbed]


def select_known_effects(
    formula: Formula, X: pd.DataFrame, splits: Sequence[Split]
) -> tuple[RandomEffect, ...]:
    """Return the random effects of `formula` whose groups `splits` do not hold out.

    The others add nothing to a test row's prediction.

    Parameters
    ----------
    formula : Formula
    X : DataFrame
    splits : sequence of (train, test) row indices
        If there are none, no group is held out.

    Returns
    -------
    tuple of RandomEffect
    """

    def is_known(effect: RandomEffect) -> bool:
        codes = Groups.from_columns(X, effect.group)[1]
        fractions = [np.isin(codes[test], codes[train]).mean() for train, test in splits]
        return not splits or bool(np.mean(fractions) >= MIN_KNOWN_FRACTION)

    return tuple(filter(is_known, formula.random))


@dataclass(frozen=True)
class FittedEffects:
    """Effects that were fitted around another model's linear predictor.

    Parameters
    ----------
    predictor
        That of a model with the effects alone, and the offset `LINK_COLUMN`.
    """

    predictor: Any

    @classmethod
    def from_link(cls, training: TrainingData, formula: Formula, link: FloatArray) -> FittedEffects:
        """Fit the absorbed and random effects of `formula`.

        Parameters
        ----------
        training : TrainingData
        formula : Formula
        link : ndarray
            The rest of each training row's linear predictor.

        Returns
        -------
        FittedEffects
        """
        effects = replace(formula, terms=(), offsets=())
        rhs = effects.add_terms(f"offset({quote_name(LINK_COLUMN)})").rhs
        X = training.X.assign(**{LINK_COLUMN: link})
        model = model_for(rhs, family=training.family.specification)
        return cls(model.fit(X, training.y, training.w).predictor_)

    def predict(self, X: pd.DataFrame, link: FloatArray) -> FloatArray:
        """Return the mean of each row of `X`.

        Parameters
        ----------
        X : DataFrame
        link : ndarray
            The rest of each row's linear predictor.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self.predictor.predict(X.assign(**{LINK_COLUMN: link}))

    def predict_conditional(self, X: pd.DataFrame, link: FloatArray) -> FloatArray:
        """Return `predict`, with a typical effect for each new level of an absorbed factor.

        Parameters
        ----------
        X, link : see `predict`

        Returns
        -------
        ndarray of shape (rows,)
        """
        return predict_conditional(self.predictor, X.assign(**{LINK_COLUMN: link}))

    def compute_offset(self, X: pd.DataFrame, family: Family) -> FloatArray:
        """Return the effects of each row of `X` on the scale of the link.

        Parameters
        ----------
        X : DataFrame
        family : Family

        Returns
        -------
        ndarray of shape (rows,)
        """
        return family.link(self.predict_conditional(X, np.zeros(len(X))))

    def count_new_rows(self, X: pd.DataFrame) -> dict[str, int]:
        """Count the rows of `X` in a group that training lacked.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        dict[str, int]
            The row count under "new group".
        """
        counts = self.predictor.unusual(X.assign(**{LINK_COLUMN: 0.0}))
        return {"new group": counts["new group"]}

    @classmethod
    def from_dict(cls, saved: dict[str, Any] | None) -> FittedEffects | None:
        """Restore the effects that `predictor.to_dict` stored as `saved`.

        Parameters
        ----------
        saved : dict or None

        Returns
        -------
        FittedEffects or None
        """
        return None if saved is None else cls(restore(saved))
