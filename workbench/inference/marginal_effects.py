"""Average marginal effects, with the variance that estimated group effects add."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cv_schemes.dependence.kernels import build_cluster_kernel
from cv_schemes.dependence.units import is_nested
from cv_schemes.errors import InputError
from cv_schemes.families import Family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Formula, is_categorical
from model_zoo.formula.expressions import is_discontinuous
from model_zoo.formula.levels import Levels, encode_levels
from workbench.inference.formula_fit import FormulaFit
from workbench.inference.incidental import EFFECT_GRID, deconvolve_effects, encode_cells
from workbench.inference.regression import Regression, compute_intervals
from workbench.inference.whitening import Whitening

MAX_FOCUS_LEVELS = 50
RELATIVE_STEP = 1e-5
# Without a derivative, a difference spans 1 / DIFFERENCE_COUNT of the distinct values on each side.
DIFFERENCE_COUNT = 20


class _Link(NamedTuple):
    """Each row's linear predictor, and its gradient in the coefficients less the fitted one's."""

    values: FloatArray
    gradient: FloatArray


@dataclass(frozen=True)
class AverageEffect:
    """The weighted mean of `row_effects`, and its derivatives.

    `gradient` is in the coefficients, and `sensitivity` in each row's link. `bias` estimates
    the error that comes from shrinking the groups' effects. `weights` has mean 1, except in a
    difference between two sets of rows, where the subtracted set has negative weights. For a
    class outcome, `value` is an array with one entry per class.
    """

    value: Any
    gradient: FloatArray
    row_effects: FloatArray
    sensitivity: FloatArray
    bias: float
    weights: FloatArray
    is_prediction: bool = False

    def __sub__(self, other: AverageEffect) -> AverageEffect:
        """Return the difference of two effects on the same rows, or on disjoint rows."""
        row_effects, weights = self.row_effects - other.row_effects, self.weights
        if not np.array_equal(self.weights, other.weights):
            row_effects = np.where(other.weights > 0, other.row_effects, self.row_effects)
            weights = self.weights - other.weights
        gradient, sensitivity = self.gradient - other.gradient, self.sensitivity - other.sensitivity
        value, bias = self.value - other.value, self.bias - other.bias
        return AverageEffect(value, gradient, row_effects, sensitivity, bias, weights)


def get_focus_levels(X: pd.DataFrame, formula: Formula, name: str) -> dict[str, object] | None:
    """List the levels of a categorical variable.

    Parameters
    ----------
    X : DataFrame
    formula : Formula
        May wrap the variable in `C()`, and name its reference level.
    name : str
        The variable's column.

    Returns
    -------
    dict or None
        Each level's value by label, the reference first. None for a numeric variable.
    """
    if not is_categorical(X[name]) and name not in formula.categorical:
        return None
    codes, labels = encode_levels(X[name])
    if len(labels) > MAX_FOCUS_LEVELS:
        raise InputError(
            f"The focus {name!r} has {len(labels):,} levels; the limit is {MAX_FOCUS_LEVELS}. "
            "Merge levels, or make a column for the one contrast of interest."
        )
    values = dict(zip(labels, X[name].iloc[np.unique(codes, return_index=True)[1]], strict=True))
    factors = (factor for factor in formula.factors if factor.columns == [name])
    reference = next((f.options["ref"] for f in factors if "ref" in f.options), None)
    levels = Levels.from_values(X[name], np.ones(len(X)), reference)
    return {label: values[label] for label in levels.labels}


def is_coefficient(formula: Formula, family: Family, name: str) -> bool:
    """Test whether a variable's average effect equals its coefficient.

    Parameters
    ----------
    formula : Formula
    family : Family
    name : str
        The variable's column.

    Returns
    -------
    bool
    """
    terms = [term for term in formula.terms if name in term.columns]
    if name in formula.offset_columns or _is_in_random_terms(formula, name):
        return False
    if not family.is_least_squares or len(terms) != 1 or len(terms[0].factors) != 1:
        return False
    return terms[0].factors[0].is_column or name in formula.categorical


def _is_in_random_terms(formula: Formula, name: str) -> bool:
    return any(
        name in effect.group or any(name in term.columns for term in effect.slope_terms)
        for effect in formula.random
    )


def list_dominant_row_warnings(fit: FormulaFit, w: FloatArray, rows: IndexArray) -> list[str]:
    """Name a row that holds over half of the fitted total under a log link.

    Parameters
    ----------
    fit : FormulaFit
    w : ndarray
        The weights of the average effects.
    rows : ndarray of int
        Each row's index in the user's table.

    Returns
    -------
    list of str
        One sentence, or none.
    """
    if fit.family.is_multiclass or fit.family.link_function.name != "log":
        return []
    means = fit.family.inverse_link(fit.link)
    index = (shares := w * means / (w @ means)).argmax()
    if shares[index] <= 0.5:
        return []
    return [
        f"Average effects rest on row {rows[index] + 1:,}, which holds {shares[index]:.0%} of the "
        f"fitted total: its fitted mean is {means[index]:,.4g}, and its outcome "
        f"{fit.y[index]:,.4g}. Check its values, or take the logarithm of a skewed predictor."
    ]


def estimate_average_effects(response: Response, levels: dict[str, object] | None) -> pd.DataFrame:
    """Estimate the average marginal effect of one variable.

    Parameters
    ----------
    response : Response
        The fit as a function of the variable.
    levels : dict or None
        From `get_focus_levels`.

    Returns
    -------
    DataFrame
        term, estimate, se, df, low, high, p_value. One row per level after the reference, in the
        outcome's units; or for a numeric variable one row, per unit of the variable.
    """
    effects = compute_average_effects(response, levels)
    table = response.tabulate_effects(list(effects.values()))
    return pd.DataFrame({"term": list(effects)}).join(table).reset_index(drop=True)


def compute_average_effects(
    response: Response, levels: dict[str, object] | None
) -> dict[str, AverageEffect]:
    """Return the slope, or the effect of each of `levels` after the reference, by term."""
    X, name = response.X, response.name
    if levels is None:
        return {name: _compute_numeric_effect(response)}
    first, *others = (pd.Series(value, X.index, X[name].dtype) for value in levels.values())
    return {
        f"{name}[T.{label}]": response.compute_effect(first, other, 1.0)
        for label, other in zip(list(levels)[1:], others, strict=True)
    }


def tabulate_effects(fit: FormulaFit, name: str, effects: Sequence[AverageEffect]) -> pd.DataFrame:
    """Return estimate, se, df, low, high and p_value for `effects` of the variable `name`."""
    values = np.array([effect.value for effect in effects])
    gradients = np.array([effect.gradient for effect in effects])
    table = fit.estimate_functions(values, gradients)
    is_prediction, is_constant = effects[0].is_prediction, ~gradients.any(axis=1)
    table.loc[is_constant, ["se", "df"]] = 0.0, np.inf
    has_random_slope = _is_in_random_terms(fit.columns.design.formula, name)
    if not fit.family.is_least_squares or has_random_slope or is_prediction:
        table = _add_group_variance(table, fit, effects)
    is_identified = fit.regression.is_identified(gradients[:, fit.order])
    table.loc[~is_identified | (is_constant & (not is_prediction))] = np.nan
    return table


def _compute_numeric_effect(response: Response) -> AverageEffect:
    """Use the derivative if the formula has one at every row, else a finite difference."""
    X, name, formula = response.X, response.name, response.fit.columns.design.formula
    x = X[name].astype(float)
    distinct = np.unique(x)
    terms = [*formula.terms, *(term for effect in formula.random for term in effect.slope_terms)]
    has_discontinuity = any(
        f.is_categorical(X) or any(is_discontinuous(node, name) for node in f.arguments)
        for term in terms
        for f in term.factors
        if name in f.columns
    )
    is_linear = is_coefficient(formula, response.fit.family, name)
    if len(distinct) > 2 and not has_discontinuity and not is_linear:
        # Relative to each value if all are positive, so that a logarithm stays defined.
        step = RELATIVE_STEP * (np.minimum(x, x.std()) if distinct[0] > 0 else x.std())
        low, high = x - step, x + step
        try:
            return response.compute_effect(low, high, np.asarray(high - low))
        except InputError:  # Out of domain, such as sqrt(x) below 0.
            pass
    rank_step = max(len(distinct) // DIFFERENCE_COUNT, 1)
    rank = np.searchsorted(distinct, x)
    low, high = (distinct[np.clip(rank + k, 0, len(distinct) - 1)] for k in (-rank_step, rank_step))
    before, after = pd.Series(low, X.index), pd.Series(high, X.index)
    return response.compute_effect(before, after, np.where(high > low, high - low, 1))


class Response:
    """Each row's expected outcome as a function of the column `name`, given its group."""

    def __init__(self, fit: FormulaFit, X: pd.DataFrame, w: FloatArray, name: str) -> None:
        self.fit, self.X, self.w, self.name = fit, X[fit.columns.design.formula.columns], w, name
        self.link, whitening = fit.link, fit.regression.whitening
        self.masses: FloatArray | None = None
        self.fixed_values: dict[str, Any] = {}
        # Groups' own effects offset part of any change in the coefficients.
        self.partialled_matrix = fit.matrix
        if fit.mixed:
            self.effect_gradients = whitening.whiten_columns(fit.matrix)[len(X) :]
        elif not fit.family.is_least_squares:
            root_weights = np.sqrt(whitening.weights)[:, None]
            self.partialled_matrix = whitening.whiten_columns(fit.matrix) / root_weights
        if fit.conditioned:
            self.units = encode_cells(fit.conditioned[0], X)
            shifts, self.masses = deconvolve_effects(fit.link, fit.y, self.units)
            self.link = fit.link + shifts[self.units]
            # A unit of one row does not identify how far its probability is from 0 and 1.
            self.w = w * (np.bincount(self.units) > 1)[self.units]

    def condition_on(self, mask: IndexArray, fixed_values: dict[str, Any]) -> Response:
        """Return a copy that averages over the rows in `mask`, with columns at `fixed_values`."""
        response = copy(self)
        response.w, response.fixed_values = self.w * mask, fixed_values
        return response

    def compute_prediction(self, values: pd.Series) -> AverageEffect:
        """Return the weighted mean of the expected outcome, with the column set to `values`."""
        fit, fraction = self.fit, self.w / self.w.sum()
        change = self.compute_effect(None, values, 1.0)
        fitted, slopes = self._compute_means(self._compute_link(None).values)
        change = replace(change, value=change.value + float(fraction @ fitted), is_prediction=True)
        if fit.mixed or fit.columns.absorbed:
            # The groups' effects make the mean fitted value follow the mean outcome.
            return replace(change, row_effects=change.row_effects + fit.y)
        return replace(change, gradient=change.gradient + (fraction * slopes) @ fit.matrix)

    def compute_effect(
        self, before: pd.Series | None, after: pd.Series, distance: FloatArray | float
    ) -> AverageEffect:
        """Return the weighted mean change from `before` to `after`, per unit of `distance`."""
        effect = self._average_change(
            self._compute_link(before), self._compute_link(after), distance
        )
        family = self.fit.family
        is_unbiased = family.has_canonical_link and family.link_function.can_remove_offset
        if not self.fit.mixed or is_unbiased:
            return effect
        # Shrunken effects make a logistic slope too steep, and a fitted mean too low under a log
        # link that is not canonical.
        frames = map(self._assign_values, (before, after))
        low, high = (self.fit.mixed.predictor_.predict(rows, as_new=True) for rows in frames)
        return replace(
            effect, bias=effect.value - float(self.w / self.w.sum() / distance @ (high - low))
        )

    def tabulate_effects(self, effects: Sequence[AverageEffect]) -> pd.DataFrame:
        """Return the estimates and intervals of `effects`, indexed by each one's position."""
        return tabulate_effects(self.fit, self.name, effects)

    def compute_contribution(self, contrast: FloatArray) -> AverageEffect:
        """Return the weighted mean change that the part ``contrast @ coef`` of the link makes."""
        link = self._compute_link(None)
        without = _Link(link.values - contrast @ self.fit.coef, link.gradient - contrast)
        return self._average_change(without, link, 1.0)

    def _average_change(
        self, before: _Link, after: _Link, distance: FloatArray | float
    ) -> AverageEffect:
        fraction = self.w / self.w.sum() / distance
        first, first_slopes = self._compute_means(before.values)
        second, slopes = self._compute_means(after.values)
        sensitivity = fraction * (slopes - first_slopes)
        gradient = (fraction * slopes) @ after.gradient - (
            fraction * first_slopes
        ) @ before.gradient
        gradient += sensitivity @ self.partialled_matrix
        value, weights = float(fraction @ (second - first)), self.w / self.w.mean()
        return AverageEffect(
            value, gradient, (second - first) / distance, sensitivity, 0.0, weights
        )

    def _assign_values(self, values: pd.Series | None) -> pd.DataFrame:
        """Return `X` with `values` and `fixed_values` assigned; as observed if `values` is None."""
        frame = self.X.copy()
        if values is not None:
            for name, column in {**self.fixed_values, self.name: values}.items():
                frame[name] = column
        return frame

    def _compute_link(self, values: pd.Series | None) -> _Link:
        fit, frame = self.fit, self._assign_values(values)
        change = fit.columns.build_matrix(frame) - fit.matrix
        if fit.mixed:
            link = fit.mixed.predictor_.compute_link_moments(frame)[0]
            change += fit.mixed.build_random_matrix(frame) @ self.effect_gradients
        else:
            evaluate_offset = fit.columns.design.formula.evaluate_offset
            link = self.link + evaluate_offset(frame) - evaluate_offset(self.X) + change @ fit.coef
        return _Link(link, change)

    def _compute_means(self, link: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each row's expected outcome, and its slope in `link`."""
        fit = self.fit
        if self.masses is None:
            means = fit.family.inverse_link(link)
            return means, fit.family.link_function.compute_slope(means)
        means, slopes = np.zeros((2, len(link)))
        for effect, masses in zip(EFFECT_GRID, self.masses.T, strict=True):
            mean = fit.family.inverse_link(link + effect)
            means += masses[self.units] * mean
            slopes += masses[self.units] * fit.family.link_function.compute_slope(mean)
        return means, slopes


def _add_group_variance(
    table: pd.DataFrame, fit: FormulaFit, effects: Sequence[AverageEffect]
) -> pd.DataFrame:
    """Return `table` with the variance of the groups' effects added to the coefficients'."""
    if fit.mixed or fit.conditioned or (fit.columns.absorbed and effects[0].is_prediction):
        parts = [_estimate_sampling_error(fit, effect) for effect in effects]
    elif fit.columns.absorbed:
        parts = [(_estimate_absorbed_error(fit, effect), np.inf, 0.0) for effect in effects]
        if fit.columns.design.formula.absorbed or (effects[0].weights <= 0).any():
            # The units are a sample: their effects vary by more than their estimation error.
            sampled = (_estimate_sampling_error(fit, effect) for effect in effects)
            parts = [
                max(pair, key=lambda part: part[0]) for pair in zip(sampled, parts, strict=True)
            ]
    else:
        return table
    se, df, correlation = np.array(parts).T
    coef_se, coef_df = table["se"].to_numpy(), table["df"].to_numpy()
    variance = coef_se**2 + se**2
    with np.errstate(invalid="ignore"):
        df = variance / (coef_se**2 / coef_df + se**2 / df)
    variance += 2 * correlation * coef_se * se + np.array([e.bias for e in effects]) ** 2
    return compute_intervals(table["estimate"].to_numpy(), np.sqrt(variance), df)


def _estimate_sampling_error(fit: FormulaFit, effect: AverageEffect) -> tuple[float, float, float]:
    """Estimate the error of the rows' mean effect over sampled groups, at fixed coefficients.

    Returns the standard error, its degrees of freedom, and its correlation with the coefficients'.
    """
    regression, kernels = fit.regression, list(fit.regression.kernels)
    if fit.conditioned:
        units = regression.whitening.absorbed[0]
        if not any(is_nested(units, kernel.sites) for kernel in kernels):
            kernels.append(build_cluster_kernel(units))
    w = effect.weights
    indicators = np.column_stack([w >= 0, w < 0]) * 1.0
    whitening = Whitening(np.maximum(np.abs(w), 1e-12))
    mean = Regression(indicators, effect.row_effects, whitening, kernels)
    covariance = mean.compute_covariance(np.array([[1.0, -1.0]]))
    if covariance.se[0] == 0:
        return 0.0, np.inf, 0.0
    if fit.conditioned:  # The conditional score is uncorrelated with the units' event counts.
        return covariance.se[0], covariance.df[0], 0.0
    direction = regression.compute_directions(effect.gradient[None, fit.order])[:, 0]
    rows = np.arange(len(w))[regression.whitening.row_indices]
    scores = np.bincount(rows, regression.basis @ direction * regression.residuals)
    influence = np.column_stack([scores, w * (effect.row_effects - indicators @ mean.coef)])
    totals = [kernel.sum_by_site(influence, np.ones(len(w))) for kernel in kernels]
    pairs = zip(kernels, totals, strict=True)
    products = np.sum([total.T @ kernel.apply_weights(total) for kernel, total in pairs], axis=0)
    scale = np.sqrt(max(products[0, 0] * products[1, 1], np.finfo(float).tiny))
    return covariance.se[0], covariance.df[0], float(np.clip(products[0, 1] / scale, -1, 1))


def _estimate_absorbed_error(fit: FormulaFit, effect: AverageEffect) -> float:
    """Return the absorbed effects' model-based error, as residuals sum to 0 in each level."""
    regression, whitening = fit.regression, fit.regression.whitening
    root = np.sqrt(whitening.weights)
    within = whitening.whiten_columns((effect.sensitivity / whitening.weights)[:, None])[:, 0]
    between = effect.sensitivity / root - within
    dispersion = max(np.mean(regression.residuals**2), 0 if fit.family.has_dispersion else 1)
    return float(np.sqrt(dispersion * whitening.sampling_weights @ between**2))
