"""A partially linear estimate of an effect, by cross-fitted trees (Chernozhukov et al. 2018)."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cv_schemes.dependence.kernels import CovarianceKernel
from cv_schemes.families import get_family
from cv_schemes.splitters import Splitter, make_inner_splits
from cv_schemes.typing import FloatArray, Split
from model_zoo.formula import Design, Formula, parse, quote_name
from workbench.execution.evaluator import TaskData
from workbench.inference.declared import build_kernels
from workbench.inference.formula_fit import DesignColumns
from workbench.inference.regression import Regression
from workbench.inference.whitening import Whitening
from workbench.study import Study


class _Task(NamedTuple):
    """One fold. `controls` is the right side of the linear part, `features` that of the trees."""

    targets: FloatArray
    controls: str
    features: str
    scheme: Splitter
    split: Split


def build_control_formula(study: Study, name: str) -> Formula:
    """Build the formula of the controls for one variable.

    Parameters
    ----------
    study : Study
    name : str
        The variable's column.

    Returns
    -------
    Formula
        The study's fixed terms without `name`, and the variables that occur in no such term.
    """
    terms = [term for term in study.formula.terms if name not in term.columns]
    covered = {name, *(column for term in terms for column in term.columns)}
    uncovered = [
        f"C({quote_name(column)})" if column in study.formula.categorical else quote_name(column)
        for column in study.variables
        if column not in covered
    ]
    return Formula.from_terms([*terms, *uncovered]).absorb(*study.formula.absorbed)


def estimate_cross_fitted_effects(
    study: Study,
    treatments: FloatArray,
    variables: list[str],
    controls: Formula,
    clusters: list[CovarianceKernel],
) -> pd.DataFrame | None:
    """Estimate the coefficients of a partially linear model.

    Trees learn what the control terms leave unexplained in the outcome and in each treatment. Their
    held-out predictions are subtracted, and the residuals enter one regression with the control
    terms. So fixed effects and trends stay controlled where trees cannot extrapolate them.

    Parameters
    ----------
    study : Study
        Any offset must be on the outcome's scale.
    treatments : ndarray of shape (rows, treatments)
    variables : list of str
        The columns of which `treatments` are functions. The trees do not get them.
    controls : Formula
    clusters : list of CovarianceKernel
        Dependence in addition to the study's.

    Returns
    -------
    DataFrame or None
        estimate, se, df, low, high and p_value per treatment, and within it per class of a class
        outcome, whose indicators are then the outcomes. None if the rows allow no folds.
    """
    # In shuffled folds trees would memorise each unit, and so remove a unit-level focus.
    unshuffled = (cv for cv in [study.scheme, *study.schemes.values()] if not cv.is_shuffled)
    X, w, scheme = study.X, study.w, next(unshuffled, study.scheme).make_cross_fitting_splitter()
    if not (splits := make_inner_splits(scheme, X)):
        return None
    columns = DesignColumns.from_design(Design.learn(controls, X, w), X)
    y = (np.asarray(study.y, dtype=float) - study.formula.evaluate_offset(X))[:, None]
    outcomes = 1.0 * (y == np.unique(y)) if get_family(study.family).is_multiclass else y
    targets, outcome_count = np.hstack([outcomes, treatments]), outcomes.shape[1]
    targets -= np.average(targets, axis=0, weights=w)
    features = controls.select_terms(lambda term: not set(variables) & set(term.columns))
    residuals, is_used = targets.copy(), np.full(len(X), not features.variables)
    if features.variables:
        tasks = [_Task(targets, controls.rhs, features.untransformed, scheme, s) for s in splits]
        predictions = study.map_cached(_predict_residuals, tasks, "Cross-fitting")
        for (_, test), prediction in zip(splits, predictions, strict=True):
            residuals[test], is_used[test] = targets[test] - prediction, True
    matrix = np.hstack([columns.build_matrix(X), residuals[:, outcome_count:]])
    # A row that no fold tests has no held-out residual.
    whitening = Whitening(np.where(is_used, w, 1e-12), columns.encode_absorbed(X), w)
    contrasts, tables = np.eye(matrix.shape[1])[-treatments.shape[1] :], []
    for outcome in residuals.T[:outcome_count]:
        fit = Regression(matrix, outcome, whitening)
        fit.kernels = build_kernels(study, fit.residuals, clusters)
        tables.append(fit.estimate_contrasts(contrasts))
    return pd.concat(tables).sort_index(kind="stable", ignore_index=True)


def _predict_residuals(data: TaskData, task: _Task) -> FloatArray:
    """Return, for the test rows, the trees' prediction of each target beyond the control terms."""
    from model_zoo.boosting.estimator import Boosted

    targets, controls_text, features, scheme, (train, test) = task
    controls, fold = parse(controls_text), data.make_fold(None)
    X, w = fold.X[list(dict.fromkeys([*controls.columns, *scheme.columns]))], fold.w[train]
    rows = X.iloc[train]
    columns = DesignColumns.from_design(Design.learn(controls, rows, w), rows)
    matrix, whitening = columns.build_matrix(rows), Whitening(w, columns.encode_absorbed(rows))
    trees = Boosted(
        features,
        cv=scheme,
        max_depth=3,
        max_rounds=300,
        inner_folds=2,
    )
    predictions = []
    for target in targets[train].T:
        residuals = Regression(matrix, target, whitening).residuals / np.sqrt(w)
        predictions.append(trees.fit(rows, residuals, sample_weight=w).predict(X.iloc[test]))
    return np.column_stack(predictions)
