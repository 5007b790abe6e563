"""Regression with random intercepts and slopes."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from cv_schemes.errors import InputError, require_names
from model_zoo.base import Model, TrainingData
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.formula import Centring, Design
from model_zoo.formula.coordinates import declare_coordinates
from model_zoo.gam.smoothing_selection import SmoothingSelector
from model_zoo.linalg.column_blocks import build_indicator_matrix
from model_zoo.linalg.irls import GlmFit, diagnose_fit, fit_irls, get_aliased_indices
from model_zoo.linalg.predictor import LinearPredictor
from model_zoo.linear.effects import Absorption
from model_zoo.linear.groups import UNSEEN_CODE
from model_zoo.mixed.fixed_columns import (
    FixedColumns,
    append_dummies,
    build_dummy_map,
    build_fixed_matrix,
    fit_smooths,
)
from model_zoo.mixed.laplace import MIN_DISPERSION, fit_laplace
from model_zoo.mixed.predictor import MixedPredictor
from model_zoo.mixed.random_effects import MixedFit, PreparedTerm, RandomBlock, prepare_terms
from model_zoo.mixed.reml import fit_reml


@dataclass(eq=False, repr=False, kw_only=True)
class Mixed(Model):
    """A mixed model: nested or crossed random intercepts, and random slopes.

    Gaussian models are fitted by REML, and others by maximum likelihood. A known group is predicted
    with its own effects. For a new group the mean is averaged over the effects it might have, which
    under a log or logit link differs from setting them to 0.

    Parameters
    ----------
    formula : str, optional
        Fixed terms, and random ones such as `(1 | school)`, `(1 | school/class)` or
        `(1 + x | school)`. Without a random term, each group that `cv` holds out gets an intercept.
        Factors after `|` get fixed effects.
    family : str
        `cbind(successes, failures)` has the binomial likelihood, as in lme4. A share without its
        trials has a quasi-likelihood with an estimated dispersion.
    cv : splitter, optional
    integration : {"laplace", "quadrature"}
        How a non-Gaussian likelihood is integrated. Laplace's method is lme4's default.
        Adaptive quadrature, for one random intercept, is better when groups have few binary rows.
    penalise : bool
        Choose the smoothness of `s()` and `te()` by REML. Otherwise they are fixed splines.

    Attributes
    ----------
    design_ : Design
    coef_ : ndarray
        One fixed coefficient for each of `design_.names`; 0 at the indices `aliased_`.
    coef_covariance_ : ndarray
        Model-based, given the variance components. It does not hold under sampling weights.
    residual_variance_ : float or None
        None unless the model is Gaussian.
    dispersion_ : float
        The factor on the variance function of `family_`, for a row with the mean weight.

    Examples
    --------
    >>> table = pd.DataFrame({"school": list("aabbcc"), "y": [0, 2, 4, 6, 8, 10]})
    >>> model = Mixed("y ~ (1 | school)").fit(table)
    >>> model.summary()[["part", "group", "estimate"]].round(3)
           part     group  estimate
    0     fixed                 5.0
    1  variance    school      15.0
    2  variance  Residual       2.0
    >>> model.predict(pd.DataFrame({"school": ["a", "new"]})).round(3)
    array([1.25, 5.  ])
    """

    integration: str = "laplace"
    penalise: bool = True
    allows_absorbed = True

    def _fit(self, training: TrainingData) -> None:
        require_names([self.integration], ["laplace", "quadrature"], "integration")
        y, w, X, family = training.y, training.w, training.X, training.family
        if shaped := [factor for factor in training.formula.factors if "shape" in factor.options]:
            raise InputError(
                f"Mixed cannot keep the shape of {shaped[0]}. Use GAM, or drop shape=."
            )
        formula = declare_coordinates(training.formula, [training.cv])
        self.design_ = Design.learn(formula, X, w, is_penalised=self.penalise)
        absorption, width = Absorption(training), self.design_.width
        design, X = append_dummies(self.design_, absorption)
        centring = Centring(design, X)
        matrix = build_fixed_matrix(centring.design, X)
        selector = SmoothingSelector.from_design(self.design_, matrix, family)
        is_penalised = self.penalise and len(selector.penalties) > 0
        penalty = selector if is_penalised else None
        problem = matrix, y, w, family, training.offset, penalty
        # Under least squares the cross-products do not depend on the step.
        glm = fit_irls(
            *problem,
            coefficients_only=family.is_least_squares,
            estimate_shape=True,
            approximate=True,
        )
        aliased = get_aliased_indices(matrix, glm)
        self.aliased_ = aliased[aliased < width]
        self.diagnostics_ += diagnose_fit(self.design_, matrix, glm)

        products = glm.products if family.is_least_squares else matrix.compute_cross_products(y, w)
        rotate_columns = partial(
            FixedColumns.from_matrix, matrix, w, products, glm.solution.active_indices
        )
        fixed = rotate_columns(glm.penalty)
        terms = prepare_terms(training, fixed.columns)
        fit_columns = partial(self._fit_columns, training, glm, [term.block for term in terms])
        if is_penalised:
            fit = fit_smooths(rotate_columns, fit_columns, fixed, selector)
        else:
            fit = fixed.unrotate_fit(fit_columns(fixed))

        coef = matrix.expand_coefficients(fit.coef)
        to_own = build_dummy_map(design, width)
        to_raw = to_own @ centring.build_coefficient_map(aliased)
        covariance = matrix.expand_coefficients(matrix.expand_coefficients(fit.coef_covariance).T)
        self.coef_, self.coef_covariance_ = to_raw @ coef, to_raw @ (to_raw @ covariance).T
        self._effect_maps = [term.effect_map for term in terms]
        self.residual_variance_ = fit.residual_variance
        self.dispersion_ = fit.residual_variance or fit.dispersion
        self.family_ = fit.family or glm.family
        self.weighted_ = bool(np.ptp(w) > 0)
        _diagnose_variances(training, terms, fit)
        own_design = replace(self.design_, origins=centring.design.origins)
        linear = LinearPredictor(
            own_design, to_own @ coef, self.family, training.formula.offset_text
        )
        estimates = zip(terms, fit.effects, fit.covariances, strict=True)
        fitted_terms = [term.build_fitted_term(*estimate) for term, *estimate in estimates]
        self.predictor_ = MixedPredictor(linear, fitted_terms)
        if absorption.factors:
            absorption.report_incidental_bias()
            total = centring.design.multiply(X, coef) - own_design.multiply(X, linear.coef)
            link = self.predictor_.compute_link_moments(X)[0] + total
            effects = absorption.split_effects(total)[1]
            absorbed = absorption.build_factors(effects, link, (own_design, self.aliased_))
            self.predictor_ = MixedPredictor(linear, fitted_terms, absorbed)

    def _fit_columns(
        self, training: TrainingData, glm: GlmFit, blocks: list[RandomBlock], fixed: FixedColumns
    ) -> MixedFit:
        """Fit the rotated columns `fixed`. `glm` is the fit without random terms."""
        observed = training.y
        training = replace(training, y=glm.outcome, family=glm.family)  # Corrected if separated.
        if not blocks:
            return _fit_without_random_terms(training, fixed, _estimate_dispersion(training, glm))
        start = fixed.rotate_coefficients(glm.coef, training.w * (glm.link - training.offset))
        if training.family.is_least_squares:
            return fit_reml(training, fixed.columns, blocks, fixed.penalty_root, start)
        quadrature = self.integration == "quadrature"
        if quadrature and (effect_count := sum(block.shape[1] for block in blocks)) > 1:
            raise InputError(
                f"Quadrature integrates one random effect, but the formula has {effect_count}. "
                "Use integration='laplace'."
            )
        dispersion = _estimate_dispersion(training, glm)
        return fit_laplace(
            training,
            fixed.columns,
            blocks,
            fixed.penalty_root,
            start,
            dispersion,
            observed,
            quadrature,
        )

    def summary(self) -> pd.DataFrame:
        """Tabulate the fixed coefficients, variances and correlations, on the scale of the link.

        Returns
        -------
        DataFrame
            part, group, term, estimate, std_error. A weighted fit has no standard errors, because
            the model-based ones would be wrong.
        """
        check_is_fitted(self, "predictor_")
        coef, errors = self.coef_.copy(), np.sqrt(np.diag(self.coef_covariance_))
        coef[self.aliased_] = errors[self.aliased_] = np.nan
        rows = [
            ("fixed", "", name, estimate, np.nan if self.weighted_ else error)
            for name, estimate, error in zip(self.design_.names, coef, errors, strict=True)
        ]
        for term, to_raw in zip(self.predictor_.terms, self._effect_maps, strict=True):
            covariance = to_raw @ term.covariance @ to_raw.T
            group, names, variances = term.groups.name, term.names, np.diag(covariance)
            for name, variance in zip(names, variances, strict=True):
                rows.append(("variance", group, name, variance, np.nan))
            for a, b in combinations(range(len(names)), 2):
                scale = np.sqrt(variances[a] * variances[b]) or np.nan
                value = covariance[a, b] / scale
                rows.append(("correlation", group, f"{names[a]}, {names[b]}", value, np.nan))
        if self.residual_variance_ is not None:
            rows.append(("variance", "Residual", "", self.residual_variance_, np.nan))
        return pd.DataFrame(rows, columns=["part", "group", "term", "estimate", "std_error"])

    def group_effects(self) -> dict[str, pd.DataFrame]:
        """Tabulate every group's predicted effects (the conditional modes).

        Returns
        -------
        dict of DataFrame
            Per grouping, a row for each group and a column for each effect.
        """
        check_is_fitted(self, "predictor_")
        tables: dict[str, pd.DataFrame] = {}
        for term, to_raw in zip(self.predictor_.terms, self._effect_maps, strict=True):
            table = pd.DataFrame(term.effects @ to_raw.T, term.groups.index, term.names)
            tables[term.groups.name] = pd.concat([tables.get(term.groups.name), table], axis=1)
        return tables

    def build_random_matrix(self, X: Any) -> sparse.csr_array:
        """Build the matrix A such that the random effects add `A @ A.T` to the rows' covariance.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        csr_array
            On the scale of the link, and in units of `dispersion_`. Rows of new groups are zero.
        """
        frame = self._prepare_frame(X)
        parts = [sparse.csr_array((len(frame), 0))]
        for term in self.predictor_.terms:
            variances, axes = np.linalg.eigh(term.covariance / self.dispersion_)
            codes, size = term.groups.get_codes(frame)[:, None], len(axes)
            root = axes * np.sqrt(variances.clip(0))
            values = term.build_matrix(frame) @ root * (codes != UNSEEN_CODE)
            columns = codes.clip(0) * size + np.arange(size)
            parts.append(build_indicator_matrix(columns, term.effects.size, values))
        return sparse.hstack(parts, format="csr")


def _estimate_dispersion(training: TrainingData, glm: GlmFit) -> float:
    """Return the dispersion by which the weights are divided: 1 under least squares."""
    family, y = training.family, training.y
    if family.is_least_squares or family.known_dispersion:
        return family.known_dispersion or 1.0
    mean, leverage = family.inverse_link(glm.link), np.zeros(len(y))
    return max(family.estimate_likelihood_dispersion(y, training.w, mean, leverage), MIN_DISPERSION)


def _fit_without_random_terms(
    training: TrainingData, fixed: FixedColumns, dispersion: float
) -> MixedFit:
    y, root, family = training.y, fixed.penalty_root, training.family
    weights = training.w / dispersion
    fit = fit_irls(fixed.columns.values, y, weights, family, training.offset, root.T @ root)
    variance = None
    if family.is_least_squares:
        residual_df = max(len(y) - len(fit.coef) + len(root), 1)
        variance = float(fit.deviance + np.square(root @ fit.coef).sum()) / residual_df
    covariance = fit.solution.compute_inverse() * (1.0 if variance is None else variance)
    return MixedFit(
        fit.coef, covariance, fit.products.xx, [], [], variance, True, family, dispersion
    )


def _diagnose_variances(training: TrainingData, terms: list[PreparedTerm], fit: MixedFit) -> None:
    for term, covariance in zip(terms, fit.covariances, strict=True):
        if np.linalg.eigvalsh(covariance)[0] < 1e-8 * (fit.residual_variance or 1.0):
            message = f"Singular fit: {term.text} has a variance of 0, or a correlation of 1 or -1."
            training.report(DiagnosticKind.SINGULAR_FIT, message)
    if not fit.converged:
        training.report(
            DiagnosticKind.NON_CONVERGENCE,
            "The variance components did not converge. The groups may fix the outcome exactly, "
            "or the formula may have more random effects than the data can tell apart.",
        )
