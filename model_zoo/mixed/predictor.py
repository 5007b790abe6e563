"""A fitted mixed model as plain data."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray
from model_zoo.formula import Design
from model_zoo.linalg.predictor import LinearPredictor
from model_zoo.linear.effects import AbsorbedFactor
from model_zoo.linear.groups import UNSEEN_CODE, Groups, count_unusual_group_rows


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """One fitted random term.

    Attributes
    ----------
    used : list of int
        The indices of the columns of `design` whose effects vary by group.
    effects : ndarray of shape (groups, len(used))
    covariance : ndarray of shape (len(used), len(used))
    """

    groups: Groups
    design: Design
    used: list[int]
    effects: FloatArray
    covariance: FloatArray

    @property
    def names(self) -> list[str]:
        """The names of the effects."""
        return [self.design.names[j] for j in self.used]

    def build_matrix(self, frame: pd.DataFrame) -> FloatArray:
        """Return the values that the effects multiply in each row of `frame`.

        Parameters
        ----------
        frame : DataFrame

        Returns
        -------
        ndarray
        """
        return self.design.matrix(frame)[:, self.used]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-compatible form.

        Returns
        -------
        dict
        """
        parts = {"groups": asdict(self.groups), "design": self.design.to_dict()}
        arrays = {"effects": self.effects.tolist(), "covariance": self.covariance.tolist()}
        return vars(self) | parts | arrays

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> RandomTerm:
        """Restore the output of `to_dict`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        RandomTerm
        """
        groups, design = Groups(**saved["groups"]), Design.from_dict(saved["design"])
        effects, covariance = np.array(saved["effects"]), np.array(saved["covariance"])
        return cls(groups, design, saved["used"], effects, covariance)


@dataclass(frozen=True, eq=False)
class MixedPredictor:
    """A fitted mixed model. The mean of a new group is averaged over its random effects."""

    fixed: LinearPredictor
    terms: list[RandomTerm]
    absorbed: list[AbsorbedFactor] = field(default_factory=list)

    def compute_link_moments(
        self, frame: pd.DataFrame, *, as_new: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the distribution of each row's linear predictor.

        Parameters
        ----------
        frame : DataFrame
        as_new : bool
            Whether to treat every group as new.

        Returns
        -------
        mean, variance : ndarray of shape (rows,)
            A known group adds its effect to the mean, and a new one adds to the variance.
        """
        mean, variance = self.fixed.predict_link(frame), np.zeros(len(frame))
        for term in self.terms:
            codes = np.full(len(frame), UNSEEN_CODE) if as_new else term.groups.get_codes(frame)
            values, is_new = term.build_matrix(frame), codes == UNSEEN_CODE
            mean = mean + np.where(is_new, 0, np.einsum("ij,ij->i", values, term.effects[codes]))
            variance += is_new * np.einsum("ij,ij->i", values.dot(term.covariance), values).clip(0)
        for factor in self.absorbed:
            effect_mean, effect_variance = factor.compute_moments(frame, self.fixed.design)
            mean, variance = mean + effect_mean, variance + effect_variance
        return mean, variance

    def predict(self, frame: pd.DataFrame, *, as_new: bool = False) -> FloatArray:
        """Return each row's expected outcome, for the arguments of `compute_link_moments`.

        Parameters
        ----------
        frame : DataFrame
        as_new : bool, optional
            As in `compute_link_moments`.

        Returns
        -------
        ndarray of shape (rows,)
        """
        link = get_family(self.fixed.family).link_function
        return link.compute_marginal_mean(*self.compute_link_moments(frame, as_new=as_new))

    def predict_conditional(self, frame: pd.DataFrame) -> FloatArray:
        """Return each row's mean with a new group's effects at their average, not averaged over.

        Parameters
        ----------
        frame : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        return get_family(self.fixed.family).inverse_link(self.compute_link_moments(frame)[0])

    def unusual(self, frame: pd.DataFrame) -> dict[str, int]:
        """Return the row counts of `frame` by kind of extrapolation, new groups included.

        Parameters
        ----------
        frame : DataFrame

        Returns
        -------
        dict[str, int]
            The counts of `Design.unusual`, and a row count under "new group".
        """
        groups = [term.groups for term in self.terms] + [factor.groups for factor in self.absorbed]
        return count_unusual_group_rows(self.fixed.design, groups, frame)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-compatible form.

        Returns
        -------
        dict
        """
        terms = [term.to_dict() for term in self.terms]
        absorbed = [factor.to_dict() for factor in self.absorbed]
        return {
            "kind": "mixed",
            "fixed": self.fixed.to_dict(),
            "terms": terms,
            "absorbed": absorbed,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> MixedPredictor:
        """Restore the output of `to_dict`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        MixedPredictor
        """
        terms = [RandomTerm.from_dict(term) for term in saved["terms"]]
        absorbed = [AbsorbedFactor.from_dict(factor) for factor in saved.get("absorbed", ())]
        return cls(LinearPredictor.from_dict(saved["fixed"]), terms, absorbed)
