"""The model during the forward pass of MARS, as an orthonormal basis and a residual."""

import numpy as np

from cv_schemes.typing import FloatArray
from model_zoo.base import compute_design_effect
from model_zoo.linear.inputs import InputValues
from model_zoo.mars.basis import Factor, Term, build_term_matrix

# The fraction of a column's squared norm that must be orthogonal to the model's columns.
ALIAS_TOLERANCE = 1e-9


class OrthonormalBasis:
    """The selected terms, an orthonormal basis of their weighted columns, and the residual.

    Parameters
    ----------
    values : InputValues
    y : ndarray
        The response, without any offset.
    weights, sampling_weights : ndarray
        Those of least squares, and those that the user gave.
    max_terms : int
    """

    def __init__(
        self,
        values: InputValues,
        y: FloatArray,
        weights: FloatArray,
        sampling_weights: FloatArray,
        max_terms: int,
    ) -> None:
        self.values, self.sampling_weights = values, sampling_weights
        self.sqrt_weights = np.sqrt(weights)
        self.terms: list[Term] = []
        self.vectors = np.empty((max_terms, len(y)))
        self.projections = np.empty(max_terms)
        self.residual = self.sqrt_weights * y
        self.add_term(())

    @property
    def squared_error(self) -> float:
        """The weighted residual sum of squares."""
        return float(self.residual @ self.residual)

    @property
    def effective_rows(self) -> float:
        """The row count divided by the design effect of the sampling weights."""
        design_effect = compute_design_effect(self.sampling_weights, self.residual**2)
        return self.values.row_count / design_effect

    def compute_column(self, term: Term) -> FloatArray:
        """Return the values of `term` times the square roots of the weights.

        Parameters
        ----------
        term : Term

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self.sqrt_weights * build_term_matrix([term], self.values)[:, 0]

    def add_term(self, term: Term) -> bool:
        """Add `term` unless the model is full or spans it, and return whether it was added.

        Parameters
        ----------
        term : Term

        Returns
        -------
        bool
        """
        column, size = self.compute_column(term), len(self.terms)
        squared_norm, previous = column @ column, self.vectors[:size]
        column -= (previous @ column) @ previous
        if column @ column < 1e-3 * squared_norm:  # Reorthogonalise after cancellation.
            column -= (previous @ column) @ previous
        if size == len(self.vectors) or column @ column <= ALIAS_TOLERANCE * squared_norm:
            return False
        self.vectors[size] = column / np.linalg.norm(column)
        self.projections[size] = self.vectors[size] @ self.residual
        self.residual -= self.projections[size] * self.vectors[size]
        self.terms.append(term)
        return True

    def add_pair(self, parent: Term, factor: Factor) -> list[Term]:
        """Add the product of a term and a factor and, for a hinge, of its reflection.

        Parameters
        ----------
        parent : Term
        factor : Factor

        Returns
        -------
        list[Term]
            The terms that were added.
        """
        factors = [factor]
        if factor.shape == "above":
            # If the model spans the linear term, only the first enters: that of smaller support.
            is_mostly_above = np.mean(self.values.columns[factor.variable] > factor.knot) > 0.8
            factors.insert(0 if is_mostly_above else 1, factor._replace(shape="below"))
        return [term for last in factors if self.add_term(term := (*parent, last))]
