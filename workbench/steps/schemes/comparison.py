"""The `compare_schemes` step: every model under shuffled folds and each declared scheme."""

from dataclasses import astuple, fields
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.optimism.empirical import find_common_test_rows, measure_gap, needs_control
from cv_schemes.scoring import METRIC_LABELS, HeldOut
from cv_schemes.splitters import make_size_matched_splits
from model_zoo.linear.linear import Linear
from model_zoo.stacking.library import name_estimators
from workbench.execution.evaluator import Evaluation
from workbench.results.prediction_checks import PredictionChecks
from workbench.results.score_notes import find_dominant_unit
from workbench.results.score_tables import SCORE_COLUMNS, build_score_table
from workbench.steps.schemes.causes import Cause, CauseFinder
from workbench.steps.schemes.comparison_result import SchemeComparison
from workbench.steps.schemes.diagnostics import Diagnosis, diagnose
from workbench.steps.schemes.distance_design import (
    DistanceDesign,
    check_max_distance,
    list_distance_designs,
)
from workbench.steps.schemes.distance_scores import compute_distance_curve
from workbench.steps.schemes.uses import tabulate_uses
from workbench.study import Study
from workbench.study.by_column import read_by_levels
from workbench.study.models import Models, build_estimators, list_missing_value_warnings
from workbench.study.naive import NAIVE, has_naive_forecast

GAP_COLUMNS = [*SCORE_COLUMNS, "structure", "less_data", "structure_low", "structure_high"]
CAUSE_COLUMNS = ["scheme", "model", *(field.name for field in fields(Cause))]
_unpack_estimate = attrgetter("estimate", "low", "high")


def compare_schemes(study: Study, models: Models | None = None) -> SchemeComparison:
    """Score models under shuffled folds and each declared scheme, and measure the gap.

    Parameters
    ----------
    study : Study
        Its `dependence` gives the schemes to compare with shuffled folds.
    models : list of names, or dict of name to estimator, optional
        By default ``hypothesis``, and the study's own models. Without those, a formula is
        compared with ``boosted``, and a user's estimator is scored alone. By default, ``naive``
        is also scored under time folds.

    Returns
    -------
    SchemeComparison
        With the DataFrames ``scores``, ``optimism``, ``causes``, ``leaders`` and ``uses``, the
        scores by distance in ``distance_curves``, and the residuals' ``diagnostics``.
    """
    adds_naive = not models
    if not models:
        models = list_default_models(study)
    # Both raise before any fit.
    check_max_distance(study)
    read_by_levels(study)
    study.executor.eta_estimator.add_pending_fits(list_pending_fits(study, models))
    queue_other_schemes(study, models, next(iter(study.schemes)))
    evaluations: dict[tuple[str, str], Evaluation] = {}
    held_out: dict[str, dict[str, HeldOut]] = {}
    warnings: list[str] = []
    for scheme in study.schemes:
        by_model = study.evaluate(models, scheme)
        evaluations |= {(scheme, model): item for model, item in by_model.items()}
        held_out[scheme] = _collect_predictions(by_model, f"{scheme} folds", warnings)
    if not any(held_out.values()):
        raise InputError(" ".join(["No model could be fitted.", *warnings[:1]]))
    if study.has_model and (own := evaluations.get((study.scheme_name, "hypothesis"))):
        warnings += [f"hypothesis: {note}" for note in own.describe_notes()]
    scores = []
    for scheme, scored in held_out.items():
        # The naive forecast is a reference, so it has no optimism and is no candidate for the best.
        if adds_naive and has_naive_forecast(study, scheme) and (scheme, NAIVE) not in evaluations:
            naive = study.evaluate([NAIVE], scheme)
            evaluations[scheme, NAIVE] = naive[NAIVE]
            scored = scored | _collect_predictions(naive, f"{scheme} folds", warnings)
        scores.append(build_score_table(study.scorer, scheme, scored))
    primary = {
        model: item for (key, model), item in evaluations.items() if key == study.scheme_name
    }
    warnings += [text for _, notes in scores for text in notes]
    warnings += list_missing_value_warnings(study, {k: e.estimator for k, e in primary.items()})
    diagnostics = diagnose(study)
    controls = _fit_controls(study, models, warnings)
    optimism, causes = _tabulate_gaps(study, models, held_out, controls, diagnostics)
    curves = []
    for design in list_distance_designs(study):
        buffered = _fit_buffered_folds(study, design, models, warnings)
        if curve := compute_distance_curve(study, design, held_out | buffered, controls):
            curves.append(curve)
            warnings += curve.list_warnings()
    return SchemeComparison(
        study=study,
        scores=pd.concat([table for table, _ in scores if len(table)], ignore_index=True),
        optimism=optimism,
        causes=causes,
        leaders=_find_best_models(study, held_out),
        distance_curves=curves,
        uses=tabulate_uses(study),
        held_out=held_out,
        checks=PredictionChecks.from_evaluations(study, primary),
        dominant_units={
            key: unit
            for key, evaluation in evaluations.items()
            if (unit := find_dominant_unit(study.scorer, evaluation.held_out))
        },
        evaluations=evaluations,
        diagnostics=diagnostics,
        warnings=tuple(dict.fromkeys([*warnings, *_list_offset_warnings(study)])),
    )


def list_default_models(study: Study) -> dict[str, Any]:
    """Return the models that `compare_schemes` scores unless it is given others, by name."""
    others = study.models or ([] if study.has_model else ["boosted"])
    return name_estimators(["hypothesis"]) | name_estimators(others)


def queue_other_schemes(study: Study, models: Models, next_scheme: str) -> None:
    """Add the fits of `models` under the other schemes to the batch of `next_scheme`."""
    for name, scheme in study.schemes.items():
        if name != next_scheme:
            estimators = build_estimators(study, models, scheme).values()
            study.evaluator.queue_fits(estimators, study.get_splits(name))


def list_pending_fits(study: Study, models: Models) -> list[str]:
    """List the fits that `compare_schemes` has yet to run, for the progress estimate.

    Parameters
    ----------
    study : Study
    models : list of names, or dict of name to estimator

    Returns
    -------
    list of str
        The estimator's class name, once per fit.
    """
    class_names = []
    for scheme, splitter in study.schemes.items():
        splits = study.get_splits(scheme)
        control = scheme != "random" and needs_control(study.get_splits("random"), splits)
        for model in build_estimators(study, models, splitter).values():
            is_pending = not study.evaluator.has_fit(splits[-1], model)
            class_names += [type(model).__name__] * len(splits) * (is_pending + control)
    return class_names


def _list_offset_warnings(study: Study) -> list[str]:
    """State the score of the offset alone, which is included in every model's score."""
    is_relative = study.metric == study.scorer.default_metric
    if not study.formula.offset_text or study.formula.absorbed or not is_relative:
        return []
    text, classes = study.formula.offset_text, study.dataset.class_codes
    offset_model = {"offset": Linear(text, family=study.family, classes=classes)}
    held = study.evaluate(offset_model)["offset"].held_out
    score = np.nan if held is None else study.scorer.score(held, study.metric).estimate
    return [
        f"The {METRIC_LABELS[study.metric]} is measured from the outcome's mean, so it includes "
        f"what the offset explains. With no predictors, the offset alone scores {score:z.3f}."
    ]


def _collect_predictions(
    evaluations: dict[str, Evaluation], folds: str, warnings: list[str]
) -> dict[str, HeldOut]:
    """Return each model's predictions, and append each failure to `warnings`."""
    for model, evaluation in evaluations.items():
        if evaluation.held_out is None:
            warnings.append(f"{model} failed under {folds}: {evaluation.failure}")
    return {model: item.held_out for model, item in evaluations.items() if item.held_out}


def _fit_controls(
    study: Study, models: Models, warnings: list[str]
) -> dict[str, dict[str, HeldOut]]:
    """Predict in shuffled folds of equal size, for each scheme that trains on fewer rows."""
    controls = {}
    for scheme in study.schemes:
        splits = study.get_splits(scheme)
        if scheme != "random" and needs_control(study.get_splits("random"), splits):
            matched_splits = make_size_matched_splits(study.X, splits, study.seed)
            fits = study.evaluate(models, "random", matched_splits)
            folds = f"the control for {scheme} folds"
            controls[scheme] = _collect_predictions(fits, folds, warnings)
    return controls


def _fit_buffered_folds(
    study: Study, design: DistanceDesign, models: Models, warnings: list[str]
) -> dict[str, dict[str, HeldOut]]:
    """Predict in the folds that `design` adds to the schemes'."""
    return {
        source.name: _collect_predictions(
            study.evaluate(models, design.scheme, source.splits), "buffered folds", warnings
        )
        for source in design.sources
        if source.is_buffered
    }


def _tabulate_gaps(
    study: Study,
    models: Models,
    held_out: dict[str, dict[str, HeldOut]],
    controls: dict[str, dict[str, HeldOut]],
    diagnostics: Diagnosis,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the gaps in the main metrics, and the cause of each gap in the default metric."""
    gaps, causes, shuffled = [], [], held_out["random"]
    for scheme in [name for name in held_out if name != "random"]:
        finder = CauseFinder(study, scheme, diagnostics, name_estimators(models))
        for model, held in held_out[scheme].items():
            control = controls.get(scheme, {}).get(model)
            if model not in shuffled or (scheme in controls and control is None):
                continue
            predictions = shuffled[model], held, control
            for metric in study.scorer.main_metrics:
                gap = measure_gap(study.scorer, *predictions, metric)
                structure, *interval = _unpack_estimate(gap.structure)
                total = _unpack_estimate(gap.total)
                gaps.append((scheme, model, metric, *total, structure, gap.less_data, *interval))
                if metric == study.scorer.default_metric:
                    cause = finder.find_cause(model, gap, *predictions)
                    causes.append((scheme, model, *astuple(cause)))
    return pd.DataFrame(gaps, columns=GAP_COLUMNS), pd.DataFrame(causes, columns=CAUSE_COLUMNS)


def _find_best_models(study: Study, held_out: dict[str, dict[str, HeldOut]]) -> pd.DataFrame:
    """Find each scheme's best model, and its paired lead over the second best."""
    scorer, metric, rows = study.scorer, study.metric, []
    for scheme, by_model in held_out.items():
        if len(by_model) < 2:
            continue
        common_rows = find_common_test_rows(list(by_model.values()))
        estimates = [scorer.score(h, metric, common_rows).estimate for h in by_model.values()]
        scores = pd.Series(estimates, index=list(by_model)).dropna()
        if len(scores) > 1:
            best, second = scores.map(scorer.headline.compute_merit).nlargest(2).index
            lead = scorer.gain(by_model[best], by_model[second], metric, common_rows)
            rows.append((scheme, best, second, *_unpack_estimate(lead)))
    return pd.DataFrame(rows, columns=["scheme", "best", "second", "lead", "low", "high"])
