"""Tests of an ordinal or multinomial formula: its functional form, and proportional odds.

Both are score tests of further parameters, with the sandwich of the declared dependence.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.diagnostics import format_names
from model_zoo.linalg.class_fit import fit_classes
from model_zoo.linalg.class_likelihood import ProportionalOdds
from model_zoo.linalg.least_squares import CrossProducts, solve_least_squares
from model_zoo.linalg.matrix import ModelMatrix
from workbench.inference.class_formula_fit import ClassFormulaFit, name_thresholds
from workbench.inference.class_regression import ClassRegression
from workbench.inference.formula_fit import FormulaFit
from workbench.inference.specification_tests import (
    AddedEstimates,
    JointTest,
    adjust_smallest_p_value,
)
from workbench.results.base import MethodDescription, Table
from workbench.results.formatting import HEADINGS, format_number, format_p_value

SIGNIFICANCE_LEVEL = 0.05
# A slope varies over the thresholds as a polynomial of the highest degree within these limits.
MAX_DEGREE, MAX_ADDED_COLUMNS, MAX_ADDED_CELLS = 9, 200, 20_000_000
# With fewer degrees of freedom per added column the joint test is too conservative: at 3, it
# rejected 1% of true models. The terms' own tests are then combined.
MIN_DF_PER_COLUMN = 10
LOW_POWER_DF = 30
RESET = MethodDescription(
    "The functional form was tested by RESET, which adds the square and cube of each linear "
    "predictor, with that covariance.",
    (
        "Ramsey, J. B. (1969). Tests for specification errors in classical linear least-squares "
        "regression analysis. Journal of the Royal Statistical Society B 31(2).",
    ),
)
PROPORTIONAL_ODDS = MethodDescription(
    "Proportional odds were checked by a score test against slopes that differ between the "
    "thresholds (Peterson and Harrell 1990), with that covariance.",
    (
        "Peterson, B. and Harrell, F. E. (1990). Partial proportional odds models for ordinal "
        "response variables. Journal of the Royal Statistical Society C 39(2).",
    ),
)


def tabulate_class_reset_test(fit: ClassFormulaFit) -> pd.DataFrame:
    """Test whether the square and the cube of each linear predictor belong in it.

    Parameters
    ----------
    fit : ClassFormulaFit

    Returns
    -------
    DataFrame
        One row, as in `tabulate_specification_tests`.
    """
    coef = fit.likelihood.split_parameters(fit.coef)[0]
    links = fit.matrix @ np.where(fit.is_incidental[:, None], 0, coef)
    links -= links.mean(axis=0)
    links /= np.where(coef[1:].any(axis=0), np.maximum(links.std(axis=0), 1e-12), np.inf)

    def build_scores(intercept_scores: FloatArray) -> FloatArray:
        if fit.family.is_ordered:  # Its one linear predictor shifts all thresholds.
            intercept_scores = intercept_scores.sum(axis=1, keepdims=True)
        squares = intercept_scores * links**2
        return np.hstack([squares, squares * links])

    added = _estimate_added_parameters(fit, build_scores)
    test = added.test_estimates(1.0) if added else JointTest()
    return pd.DataFrame([{"test": "RESET", **vars(test)}])


@dataclass(frozen=True)
class ProportionalOddsCheck:
    """Tests that each slope is the same at every threshold.

    Attributes
    ----------
    overall : JointTest
    terms : DataFrame
        term, statistic, terms, df, p_value, kind, and `p_value_adjusted` for the number of terms.
        Each term is tested with the slopes of all terms free to differ.
    slopes : DataFrame
        term, column, threshold, estimate: from one binary logit per threshold, for the terms that
        fail. The estimate is NaN under separation.
    """

    overall: JointTest
    terms: pd.DataFrame
    slopes: pd.DataFrame

    @property
    def is_rejected(self) -> bool:
        """Whether the overall test rejects proportional odds."""
        return bool(self.overall.p_value < SIGNIFICANCE_LEVEL)

    def describe_result(self) -> list[str]:
        """Return the verdict and, if the assumption fails, its size and the remedy."""
        if np.isnan(self.overall.p_value):
            return ["Proportional odds cannot be tested on these rows."]
        p_value = format_p_value(self.overall.p_value)
        if not self.is_rejected:
            caveat = ", but few units give it little power" * bool(self.overall.df < LOW_POWER_DF)
            return [f"The test of proportional odds finds no fault ({p_value}){caveat}."]
        failed = _list_failed_terms(self.terms)
        subject = f"the slope of {failed[0]} differs" if failed else "some slope differs"
        subject = f"the slopes of {format_names(failed)} differ" if len(failed) > 1 else subject
        return [
            f"Proportional odds do not hold ({p_value}): {subject} between the "
            f"thresholds{self._describe_range()}.",
            "One coefficient then averages over the thresholds, and the effects on single classes "
            "can be wrong. Run again with --family multinomial, and report its effects if they "
            "differ or its held-out score is higher.",
        ]

    def list_warnings(self) -> list[str]:
        """Return a short form of a rejection, for results that rest on the assumption."""
        text = (
            f"Proportional odds do not hold ({format_p_value(self.overall.p_value)}), so effects "
            "on single classes can be wrong: compare with --family multinomial."
        )
        return [text] if self.is_rejected else []

    def _describe_range(self) -> str:
        """Return a clause on the widest range of slopes in the term that fails most clearly."""
        if (slopes := self.slopes.dropna()).empty:
            return ""
        columns = slopes[slopes["term"] == slopes["term"].iloc[0]].groupby("column", sort=False)
        name, rows = max(columns, key=lambda pair: np.ptp(pair[1]["estimate"]))
        ends = (rows.loc[rows["estimate"].idxmin()], rows.loc[rows["estimate"].idxmax()])
        spread = np.ptp(rows["estimate"])
        low, high = (f"{format_number(r['estimate'], spread)} at {r['threshold']}" for r in ends)
        return f" (for {name}, from {low} to {high})" if spread else ""

    def to_dict(self) -> dict[str, Any]:
        """Return the value of the key `proportional_odds` in results.json."""
        return vars(self) | {"overall": vars(self.overall), "is_rejected": self.is_rejected}

    def build_tables(self) -> dict[str, Table]:
        """Return the tests and, if a term fails, its slopes by threshold."""
        overall = pd.DataFrame([{"term": "All terms", **vars(self.overall)}])
        tests = pd.concat([overall, self.terms], ignore_index=True)
        headings = HEADINGS | {"p_value_adjusted": "Adjusted p-value", "threshold": "Threshold"}
        caption = "Tests of proportional odds. A small p-value speaks against the assumption."
        tables = {"proportional_odds": Table(caption, tests.rename(columns=headings))}
        if len(self.slopes):
            slopes = self.slopes.drop(columns="term").rename(columns=headings | {"column": "Term"})
            caption = "Slopes of the terms that fail, from a separate logit at each threshold."
            tables["threshold_slopes"] = Table(caption, slopes, is_detail=True)
        return tables


def check_proportional_odds(fit: ClassFormulaFit) -> ProportionalOddsCheck | None:
    """Test whether the slopes of an ordinal fit differ between its thresholds.

    Parameters
    ----------
    fit : ClassFormulaFit

    Returns
    -------
    ProportionalOddsCheck or None
        None if the model assumes nothing: without an order, a slope, or a second threshold.
    """
    columns = np.unique(fit.column_indices[fit.active_indices])
    columns = columns[(columns > 0) & ~fit.is_incidental[columns]]
    row_count, threshold_count = len(fit.regression.residuals), len(fit.classes) - 1
    if not fit.family.is_ordered or threshold_count < 2 or not len(columns):
        return None
    max_width = min(MAX_ADDED_COLUMNS, MAX_ADDED_CELLS // row_count)
    degree = int(np.clip(max_width // len(columns), 1, min(threshold_count - 1, MAX_DEGREE)))
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, threshold_count), degree)
    contrasts = np.linalg.qr(polynomials)[0][:, 1:]
    # The thresholds' own scores are in the fit, so centring the predictors changes no estimate.
    predictors = (fit.matrix[:, columns] - fit.matrix.mean(axis=0)[columns])[:, :, None]
    added = _estimate_added_parameters(
        fit, lambda scores: (predictors * (scores @ contrasts)[:, None]).reshape(len(scores), -1)
    )
    masks = {
        block.term.text: fit.columns.flag_columns(partial(operator.is_, block))
        for block in fit.columns.blocks
    }
    tests = {
        term: added.test_estimates(1.0, is_tested)
        for term, mask in masks.items()
        if added and (is_tested := mask[columns[added.indices // degree]]).any()
    }
    terms = pd.DataFrame(
        [{"term": term, **vars(test)} for term, test in tests.items()],
        columns=["term", *vars(JointTest())],
    )
    terms["p_value_adjusted"] = (terms["p_value"] * terms["p_value"].count()).clip(upper=1)
    overall = _test_all_terms(added, list(tests.values())) if added else JointTest()
    failed = _list_failed_terms(terms) if overall.p_value < SIGNIFICANCE_LEVEL else []
    slopes = _tabulate_slopes(fit, {term: masks[term] for term in failed})
    return ProportionalOddsCheck(overall, terms, slopes)


def list_odds_warnings(fit: FormulaFit) -> list[str]:
    """Return a warning if `fit` is ordinal and `check_proportional_odds` rejects it."""
    check = check_proportional_odds(fit) if isinstance(fit, ClassFormulaFit) else None
    return check.list_warnings() if check else []


def _estimate_added_parameters(
    fit: ClassFormulaFit, build_scores: Callable[[FloatArray], FloatArray]
) -> AddedEstimates | None:
    """Take one scoring step from `fit` in a larger model. None if that model adds nothing.

    `build_scores` maps each row's scores for the intercepts or thresholds to those for the further
    parameters. The information is the expected one, summed over all classes: the outer product of
    the observed scores would understate it wherever a level has no row in a rare class.
    """
    likelihood, whitening = fit.likelihood, fit.regression.whitening
    w, parameter_count = whitening.sampling_weights, len(fit.coef)

    def compute_scores(codes: IndexArray) -> FloatArray:
        scores = likelihood.compute_scores(fit.matrix, codes, fit.coef, fit.offset)
        return np.hstack([scores, build_scores(scores[:, fit.column_indices == 0])])

    information: Any = 0.0
    variance: Any = 0.0
    for code, mass in enumerate(
        likelihood.compute_probabilities(fit.matrix, fit.coef, fit.offset).T
    ):
        scores = compute_scores(np.full(len(w), code))
        scores *= np.sqrt(w * mass)[:, None]
        information += (products := scores.T @ scores)
        variance += (scores.T * w) @ scores if np.ptp(w) else w[0] * products
    zeros = np.zeros(len(information))
    order = np.r_[fit.active_indices, parameter_count : len(zeros)]
    solution = solve_least_squares(CrossProducts(information, zeros, 0.0, 0.0), order=order)
    active = solution.active_indices
    if not len(added := active[active >= parameter_count]):
        return None
    scores = np.vstack([compute_scores(codes) for codes in whitening.class_codes])
    larger = ClassRegression(scores, zeros, information, active, whitening, fit.regression.kernels)
    larger.residuals -= np.sqrt(whitening.weights) * (scores @ larger.coef)
    del scores
    # In units of the model's standard errors, so that rank decisions ignore the columns' units.
    contrasts = np.eye(len(zeros))[added]
    contrasts /= larger.compute_model_errors(contrasts)[:, None]
    bread = solution.multiply_inverse(contrasts.T)
    covariance, model_matrix = larger.compute_covariance(contrasts), bread.T @ variance @ bread
    return AddedEstimates(
        added - parameter_count, contrasts @ larger.coef, covariance, model_matrix
    )


def _test_all_terms(added: AddedEstimates, term_tests: list[JointTest]) -> JointTest:
    """Return the joint test, or else combine `term_tests`. The choice reads no estimate."""
    df = added.covariance.df[np.isfinite(added.covariance.df)]
    if np.sum(1 / df) * MIN_DF_PER_COLUMN <= 1:  # The harmonic mean, over the number of columns.
        return added.test_estimates(1.0)
    return adjust_smallest_p_value(term_tests, "terms")


def _list_failed_terms(terms: pd.DataFrame) -> list[str]:
    """Return the terms whose adjusted p-value is significant, the smallest first."""
    failed = terms[terms["p_value_adjusted"] < SIGNIFICANCE_LEVEL]
    return failed.sort_values("p_value", kind="stable")["term"].tolist()


def _tabulate_slopes(fit: ClassFormulaFit, masks: dict[str, IndexArray]) -> pd.DataFrame:
    """Fit a binary logit at each threshold, and list the slopes of each term's column `masks`."""
    rows, is_slope = [], fit.column_indices > 0
    if masks:
        matrix, raw_map = ModelMatrix.from_array(fit.matrix), fit.raw_map[is_slope][:, is_slope]
        w, thresholds = fit.regression.whitening.sampling_weights, name_thresholds(fit.classes)
        slopes = np.full((fit.matrix.shape[1], len(thresholds)), np.nan)
        for code in range(len(thresholds)):
            logit = fit_classes(matrix, 1.0 * (fit.y > code), w, ProportionalOdds(2), fit.offset)
            is_diverging = raw_map[:, logit.is_diverging[1:]].any(axis=1)
            slopes[1:, code] = np.where(is_diverging, np.nan, raw_map @ logit.parameters[1:])
            slopes[logit.aliased, code] = np.nan
        names = fit.names
        rows = [
            (term, names[index], threshold, slope)
            for term, mask in masks.items()
            for index in np.flatnonzero(mask)
            for threshold, slope in zip(thresholds, slopes[index], strict=True)
        ]
    return pd.DataFrame(rows, columns=["term", "column", "threshold", "estimate"])
