"""The step that averages a fitted formula's predictions and effects over groups of rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray
from model_zoo.formula import is_categorical
from workbench.inference.class_effects import build_response
from workbench.inference.class_specification import list_odds_warnings
from workbench.inference.declared import describe_covariance, describe_covariance_method
from workbench.inference.formula_fit import FormulaFit, fit_formula
from workbench.inference.incidental import describe_conditioning
from workbench.inference.marginal_effects import (
    AverageEffect,
    Response,
    compute_average_effects,
    get_focus_levels,
    is_coefficient,
    list_dominant_row_warnings,
)
from workbench.inference.sandwich import Covariance
from workbench.inference.specification_tests import (
    JointTest,
    adjust_smallest_p_value,
    compute_small_sample_test,
)
from workbench.results.formatting import list_interval_warnings
from workbench.steps.effects.class_result import ClassMarginalEffects
from workbench.steps.effects.conditions import (
    build_grid,
    list_conditions,
    read_moderator,
    validate_values,
)
from workbench.steps.effects.result import MarginalEffects
from workbench.study import Study
from workbench.study.focus import resolve_focus

OVERALL = "all rows"

# Effects by the label of their group, and by their term or the value of the focus.
type Effects = dict[tuple[str, object], AverageEffect]


def marginal_effects(
    study: Study,
    focus: str | None = None,
    *,
    by: str | None = None,
    by_values: Sequence[float] | None = None,
    focus_values: Sequence[float] | None = None,
) -> MarginalEffects:
    """Estimate predicted values and average marginal effects, in the outcome's units.

    The focus is set to each value in every row. The other variables, and each row's absorbed and
    random effects, stay as observed. An ordinal or multinomial outcome gets them for the
    probability of each class.

    Parameters
    ----------
    study : Study
        Only its complete rows are used.
    focus : str, optional
        A predictor; by default the study's focus.
    by : str, optional
        For a column with few values, the averages are over the rows of each. A continuous
        predictor is set to five percentiles. Any other continuous column is cut into quartiles.
        By default the study's `by`.
    by_values, focus_values : list of float, optional
        The values to which a numeric `by` or `focus` is set, in place of the defaults.

    Returns
    -------
    MarginalEffects

    Examples
    --------
    >>> rows = pd.DataFrame({"x": np.arange(60) % 7, "sector": ["private", "public"] * 30})
    >>> rows["y"] = rows["x"] * np.tile([1, 3], 30) + np.sin(np.arange(60)) / 10
    >>> result = marginal_effects(Study(rows, "y ~ x * sector"), "x", by="sector")
    >>> result.effects["estimate"].round(1).tolist()
    [1.0, 3.0]
    """
    input_study, study, by = study, study.complete_cases, by or study.config.by
    name = _resolve_variable(study, focus or study.focus)
    levels = get_focus_levels(study.X, study.formula, name)
    if levels is not None and focus_values is not None:
        raise InputError(f"{name!r} has levels, and each is predicted. Omit --focus-values.")
    if by is None and by_values is not None:
        raise InputError("--by-values needs a moderator. Name it with --by.")
    if by == name and levels is not None:
        raise InputError(f"{name!r} is both the focus and --by. Name another column, or omit --by.")
    grid = None if focus_values is None else validate_values("focus_values", focus_values)
    moderator = None if by is None else read_moderator(study, by)
    conditions = [] if moderator is None else list_conditions(study, name, moderator, by_values)

    fit = fit_formula(study, study.formula, name)
    response = build_response(fit, study.X, study.w, name)
    responses = {c.label: response.condition_on(c.mask, c.fixed_values) for c in conditions}
    overall = _tabulate(response, _compute_effects({OVERALL: response}, levels))
    effects = _compute_effects(responses, levels)
    table = _tabulate(response, effects) if effects else overall
    row_counts = {OVERALL: len(study.y)} | {c.label: int(c.mask.sum()) for c in conditions}

    differences, test = table.head(0), None
    is_ordered = moderator is not None and not is_categorical(moderator)
    if len(conditions) > 1 and _has_interaction(study, fit, name, str(by)):
        first, last = conditions[0].label, conditions[-1].label
        contrasts = {k: e - effects[first, k[1]] for k, e in effects.items() if k[0] != first}
        differences = _tabulate(response, contrasts)
        # The contrasts along a numeric moderator are collinear if its product is linear.
        is_tested = ((differences["group"] == last) | (not is_ordered)).to_numpy()
        gradients = np.vstack([contrast.gradient for contrast in contrasts.values()])
        compute_test = _test_class_differences if fit.family.is_multiclass else _test_differences
        test = compute_test(fit, differences[is_tested], gradients[is_tested])

    points: dict[object, object] = dict((levels or {}).items())
    if levels is None:
        values = build_grid(study.X[name], study.w) if grid is None else grid
        points = {value: value for value in values.tolist()}
    predicted = responses if responses and by != name else {OVERALL: response}
    predictions = _tabulate(response, _compute_predictions(predicted, points, levels is None))
    predictions = predictions.rename(columns={"term": "value"})

    notes = [item.message for item in fit.diagnostics]
    notes += list_dominant_row_warnings(fit, study.w, study.rows)
    if moderator is not None and (missing_count := moderator.isna().sum()):
        notes.append(f"{missing_count:,} rows lack {by}. They are fitted, but are in no group.")
    if any(factor.is_smooth for factor in study.formula.factors):
        notes.append("For these effects, smooths were fitted without their penalty.")
    for column, given in ((name, focus_values), (by, by_values)):
        if given is not None and not pd.Series(given).between(*_get_range(study, column)).all():
            notes.append(f"Some of the given values of {column} lie outside its observed range.")
    named = table if by is None else table.assign(term=table["term"] + " at " + table["group"])
    given_values = {"by_values": by_values, "focus_values": focus_values}
    result_class = ClassMarginalEffects if fit.family.is_multiclass else MarginalEffects
    return result_class(
        study=input_study,
        options={"focus": name, "by": by}
        | {
            k: None if v is None else validate_values(k, v).tolist()
            for k, v in given_values.items()
        },
        focus=name,
        by=by,
        reference=next(iter(levels)) if levels else None,
        overall=overall.drop(columns="group"),
        effects=table.assign(rows=table["group"].map(row_counts)),
        differences=differences,
        test=test,
        predictions=_bound_intervals(fit, predictions.drop(columns="p_value")),
        is_ordered=is_ordered,
        by_values=[c.fixed_values[str(by)] for c in conditions if c.fixed_values],
        covariance=describe_covariance(fit.regression.kernels),
        methods=[
            *describe_conditioning(fit.strata),
            describe_covariance_method(fit.regression.kernels),
        ],
        warnings=(*notes, *list_interval_warnings(named), *list_odds_warnings(fit)),
    )


def _get_range(study: Study, column: str | None) -> tuple[float, float]:
    return study.X[column].min(), study.X[column].max()


def _resolve_variable(study: Study, focus: str | None) -> str:
    """Return the predictor that `focus` names, itself or as a term in one variable."""
    if focus is None:
        raise InputError("Effects need a focus. Name the variable of interest with --focus.")
    focus = resolve_focus(focus, study.formula)
    if focus not in study.variables:
        name, *others = next(term.columns for term in study.formula.terms if term.text == focus)
        if others:
            raise InputError(
                f"The focus {focus!r} has several variables. Use --focus {name} --by {others[0]}."
            )
        focus = name
    if study.X[focus].nunique() < 2:
        raise InputError(f"The focus {focus!r} has one value only. Choose another.")
    return focus


def _has_interaction(study: Study, fit: FormulaFit, focus: str, by: str) -> bool:
    """Return whether the formula has a term that lets the effect of `focus` vary with `by`."""
    has_term = any({focus, by} <= set(term.columns) for term in study.formula.terms)
    return has_term and not is_coefficient(study.formula, fit.family, focus)


def _compute_effects(responses: dict[str, Response], levels: dict[str, object] | None) -> Effects:
    return {
        (label, term): effect
        for label, response in responses.items()
        for term, effect in compute_average_effects(response, levels).items()
    }


def _compute_predictions(
    responses: dict[str, Response], points: dict[object, object], is_numeric: bool
) -> Effects:
    predictions: Effects = {}
    for label, response in responses.items():
        dtype = float if is_numeric else response.X[response.name].dtype
        for key, value in points.items():
            values = pd.Series(value, response.X.index, dtype)
            predictions[label, key] = response.compute_prediction(values)
    return predictions


def _tabulate(response: Response, effects: Effects) -> pd.DataFrame:
    keys = pd.DataFrame(list(effects), columns=["group", "term"])
    return keys.join(response.tabulate_effects(list(effects.values()))).reset_index(drop=True)


def _bound_intervals(fit: FormulaFit, predictions: pd.DataFrame) -> pd.DataFrame:
    """Return `predictions` with intervals formed on the link's scale, inside the mean's range."""
    link, mean = fit.family.link_function, predictions["estimate"].to_numpy()
    margin = (predictions["high"].to_numpy() - mean) / link.compute_slope(mean)
    low, high = (link.inverse(link.link(mean) + sign * margin) for sign in (-1, 1))
    return predictions.assign(low=low, high=high)


def _test_differences(
    fit: FormulaFit, differences: pd.DataFrame, gradients: FloatArray
) -> JointTest:
    """Test that all `differences` are 0.

    Their errors include the variance of the groups' effects. Their correlations are those of the
    coefficients' part.
    """
    covariance = fit.regression.compute_covariance(gradients[:, fit.order])
    scale = (differences["se"] / covariance.se).to_numpy()
    scaled = Covariance(covariance.matrix * np.outer(scale, scale), differences["df"].to_numpy())
    return compute_small_sample_test(differences["estimate"].to_numpy(), scaled)


def _test_class_differences(
    fit: FormulaFit, differences: pd.DataFrame, gradients: FloatArray
) -> JointTest:
    """Test each class's `differences`, and adjust the smallest p-value for the number of classes.

    A joint test would invert a nearly singular covariance: one ordinal slope moves every class.
    """
    tests = [
        _test_differences(fit, differences.iloc[indices], gradients[indices])
        for indices in differences.groupby("class").indices.values()
    ]
    return adjust_smallest_p_value(tests, "classes")
