"""The refit as a step of a study: nested scores, then the ladder of the final formula."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cv_schemes.errors import InputError
from cv_schemes.scoring.ratio import compute_score_ratio
from workbench.inference import focus_effects
from workbench.inference.class_formula_fit import ScoreSizeError
from workbench.results.base import Result
from workbench.results.score_tables import (
    UNDEFINED,
    build_score_table,
    compute_paired_gain,
    is_refit_rejected,
)
from workbench.search.estimator import Refit
from workbench.steps.refit.explanation import Explanation
from workbench.steps.refit.extrapolation import measure_extrapolation
from workbench.steps.refit.ladder import build_ladder
from workbench.steps.refit.result import RefitResult
from workbench.steps.refit.subsets import Subsets, compute_subset_gaps, parse_stages
from workbench.steps.refit.user_model import UserModelRefit
from workbench.study import Study


def refit(study: Study, *, subsets: Subsets = False) -> RefitResult:
    """Search for a readable formula that recovers the fit which the user's formula misses.

    The whole search reruns inside every outer training fold, and that gives the score. The
    formula comes from one more run on all rows.

    If the study has a `model`, the search starts from the formula that is linear in the features,
    and that model's SHAP values propose the terms. The result then has `share_recovered`.

    Parameters
    ----------
    study : Study
        Its `max_terms` trades fit for brevity, and `keep_terms` forbids replacing a term.
        With a `focus`, that effect is estimated anew.
    subsets : bool, or list of lists of variables
        Also give the gap as variables are added in stages: in the formula's order, or as listed.
        As text, stages are parted by semicolons: `"age, sex; income"`.

    Returns
    -------
    RefitResult

    Examples
    --------
    >>> from case_studies import load
    >>> from workbench import Study
    >>> refit(Study(load("toy"), "concern ~ female + high_school")).formula
    'concern ~ female + high_school'
    """
    stages = parse_stages(subsets, study.variables) if subsets else []
    start, target = ("linear", "hypothesis") if study.has_model else ("hypothesis", "benchmark")
    names = dict.fromkeys(["hypothesis", start, target, "refit"])
    evaluations = study.evaluate(list(names), also_fit=["refit"])
    if study.has_model and (failure := evaluations["hypothesis"].failure):
        raise InputError(f"Your model cannot be fitted in {failure}")
    model: Refit = study.fit("refit")
    held = {
        name: found.held_out for name, found in evaluations.items() if found.held_out is not None
    }
    failures = [
        f"The {name} failed in {found.failure}"
        for name, found in evaluations.items()
        if found.failure
    ]
    if start not in held:
        raise InputError(failures[0])
    folds = [details for details in evaluations["refit"].details if details is not None]
    scores, score_notes = build_score_table(study.scorer, study.scheme_name, held)
    formula = f"{study.outcome} ~ {model.rhs_}"
    fold_notes = evaluations["refit"].describe_notes(exclude=model.diagnostics_)
    notes = [*failures, *model.notes_, *fold_notes, *score_notes]
    gain = compute_paired_gain(study.scorer, held.get("refit"), held[start])
    # The choice of headline metric must not change the focus effect.
    scorer, fit_gain = study.scorer, gain.estimate
    if "refit" in held and study.metric != scorer.default_metric:
        fit_gain = scorer.compute_point_gain(held["refit"], held[start], scorer.default_metric)
    try:
        focus = _estimate_focus(study, model, refit_rejected=is_refit_rejected(fit_gain))
    except ScoreSizeError as error:
        focus, notes = None, [*notes, f"There is no estimate for {study.focus}. {error}"]
    build_result: Callable[..., RefitResult] = RefitResult
    if study.has_model:
        share = UNDEFINED
        if "refit" in held:
            share = compute_score_ratio(study.scorer, held["refit"], held["hypothesis"])
        build_result = partial(UserModelRefit, share_recovered=share)
    return build_result(
        study=study,
        options={"subsets": ";".join(map(",".join, stages))} if stages else {},
        evaluations={(study.scheme_name, name): value for name, value in evaluations.items()},
        formula=formula,
        model=model,
        scores=scores,
        gap=compute_paired_gain(study.scorer, held.get(target), held[start]),
        gain=gain,
        extrapolation=measure_extrapolation(study, held),
        ladder=build_ladder(study, model, held[start], folds),
        fold_terms=[details["added"] for details in folds],
        changed_fold_count=sum(bool(details["signatures"]) for details in folds),
        explanation=Explanation.from_shap(study, model.shap_, study.X),
        subsets=compute_subset_gaps(study, stages) if stages else None,
        focus=focus,
        warnings=tuple(dict.fromkeys(filter(None, notes))),
    )


def _estimate_focus(study: Study, model: Refit, *, refit_rejected: bool) -> Result | None:
    if study.focus is None:
        return None
    # Bounds change no fitted value, but would flatten the slope at the ends of the range.
    formula = model.build_formula(replace(model.revision_, bounded=frozenset()))
    is_changed = bool(model.added_)
    return focus_effects(study, formula.rhs, refit_rejected=refit_rejected and is_changed)
