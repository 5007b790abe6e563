"""Models side by side, on the same folds and rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cv_schemes.dependence.registry import DEPENDENCE_CLASSES
from cv_schemes.scoring import METRIC_LABELS, Estimate
from model_zoo.stacking.library import name_estimators
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.results.breakdowns import concatenate_breakdowns
from workbench.results.formatting import format_estimate
from workbench.results.interval_plot import draw_intervals
from workbench.results.prediction_checks import PredictionChecks
from workbench.results.score_notes import describe_metric_scale, find_dominant_unit
from workbench.results.score_tables import (
    UNDEFINED,
    build_score_table,
    compute_paired_gain,
)
from workbench.results.surface_map import (
    Surface,
    build_surface_maps,
    compute_surfaces,
    tabulate_surfaces,
)
from workbench.study import Study
from workbench.study.by_column import read_by_levels
from workbench.study.models import Models, list_missing_value_warnings
from workbench.study.naive import NAIVE, has_naive_forecast
from workbench.study.tested_rows import describe_tested_rows

DEFAULT_MODELS = ("splines", "gam", "mars", "interaction_net", "boosted", "forest", "benchmark")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelComparison(Result):
    """How well each model predicts in the primary scheme.

    Attributes
    ----------
    table : DataFrame
        Per model: the headline score (`estimate`, `low`, `high`), its paired `gain` over the
        user's formula (`gain_low`, `gain_high`), `seconds`, how many test rows held an
        `unseen_level` or lay `outside_range`, and `failure`.
    scores : DataFrame
        `scheme, model, metric, estimate, low, high` for every metric.
    candidates : DataFrame
        The benchmark's candidates: mean inner deviance and weight, and the folds that each won.
    checks : PredictionChecks or None
        Where the predictions err. None in a whole run, whose first section shows them.
    surfaces : tuple of Surface
        Those of the formula's spatial smooths.
    """

    title: ClassVar[str] = "How much fit the same variables allow"

    table: pd.DataFrame
    scores: pd.DataFrame
    candidates: pd.DataFrame
    checks: PredictionChecks | None = None
    surfaces: tuple[Surface, ...] = ()

    @property
    def breakdowns(self) -> pd.DataFrame:
        """`by, level, model, metric, estimate, low, high, rows`, by split and by `by`."""
        return concatenate_breakdowns([self.checks and self.checks.breakdowns])

    @property
    def _metric_label(self) -> str:
        return METRIC_LABELS[self.study.metric]

    def answers(self) -> list[str]:
        sentences = self._describe_alternatives()
        if self.checks:
            sentences += [*self.checks.list_alerts(), *self.checks.describe_levels()]
        return sentences

    def _describe_alternatives(self) -> list[str]:
        scorer, scored = self.study.scorer, self.table.set_index("model").dropna(subset="estimate")
        alternatives = scored.drop("hypothesis", errors="ignore")
        if alternatives.empty:
            return [f"No model could be scored beside {self.study.subject}."]
        if len(alternatives) > 1:
            alternatives = alternatives.drop(NAIVE, errors="ignore")
        best = alternatives["estimate"].map(scorer.headline.compute_merit).idxmax()
        first = "benchmark" if "benchmark" in alternatives.index else best
        sentence = self._describe_score(alternatives.loc[first])
        held = self.evaluations[self.study.scheme_name, str(first)].held_out
        if unit := find_dominant_unit(self.study.scorer, held):
            sentence += f" {unit.describe(f"the {first} model's")}"
        rank = "highest" if scorer.headline.ideal == np.inf else "best"
        score = f"{alternatives.loc[best, 'estimate']:z.{scorer.decimals}f}"
        scope = ", the naive forecast aside," * (NAIVE in scored.index and best != NAIVE)
        highest = f"The {rank} score{scope} is that of {best}: {score}."
        return [sentence] if best == first else [sentence, highest]

    def _describe_score(self, row: Any) -> str:
        subject = "A flexible benchmark" if row.name == "benchmark" else f"The {row.name} model"
        decimals, inputs = (
            self.study.scorer.decimals,
            " on the same variables" * (row.name != NAIVE),
        )
        reached = f"{subject}{inputs} reaches {self._metric_label} {format_estimate(row, decimals)}"
        if pd.isna(row.gain):
            return f"{reached}."
        gain = format_estimate(Estimate(row.gain, row.gain_low, row.gain_high), decimals)
        if row.gain_low > 0:
            return f"{reached}, so {self.study.subject} misses {gain}."
        if self.study.scorer.headline.ideal < np.inf:
            verdict = "is negative" if row.gain_high < 0 else "could be chance"
            return f"{reached}. Its gain over {self.study.subject}, {gain}, {verdict}."
        if row.gain_high < 0:
            return f"{reached}, less than {self.study.subject}: a difference of {gain}."
        return f"{reached}. Its difference from {self.study.subject}, {gain}, could be chance."

    def build_json_fields(self) -> dict[str, Any]:
        # Times are left out, so that a rerun gives the same file.
        models = self.table.drop(columns="seconds")
        fields = {"scores": self.scores, "models": models, "candidates": self.candidates}
        return fields | (self.checks.build_json_fields() if self.checks else {})

    def tables(self) -> dict[str, Table]:
        label = self._metric_label
        names = {"estimate": label, "unseen_level": "unseen", "outside_range": "outside"}
        frame = self.table.rename(columns=names).rename(columns=lambda n: n.replace("_", " "))
        tables = {
            "models": Table(
                f"Held-out {label} {self.study.get_question()}{describe_tested_rows(self.study)}, "
                f"and the paired gain over {self.study.subject}, with 95% intervals. 'Unseen' and "
                "'outside' count test rows with a level, or a value beyond the range, that their "
                f"training rows lacked. {describe_metric_scale(self.study)}".strip(),
                frame if frame["failure"].notna().any() else frame.drop(columns="failure"),
            ),
            "candidates": Table(
                "The benchmark's candidates, averaged over the outer folds. Deviance is measured "
                "on the inner folds.",
                self.candidates,
            ),
        }
        tables |= self.checks.build_tables() if self.checks else {}
        return {name: table for name, table in tables.items() if len(table.frame)}

    def build_charts(self) -> dict[str, Chart]:
        label, rows = self._metric_label, self.table.iloc[1:]
        caption = f"Each model's gain in {label} over {self.study.subject}, with 95% intervals."
        gains = rows.assign(estimate=rows["gain"], low=rows["gain_low"], high=rows["gain_high"])
        draw = partial(draw_intervals, gains.set_index("model"), f"Gain in held-out {label}", "C0")
        charts = {"models": Chart(caption, draw, (7.0, 0.9 + 0.3 * len(self.table)))}
        charts |= self.checks.build_charts() if self.checks else {}
        return charts | build_surface_maps(self.surfaces)

    def build_files(self) -> dict[str, pd.DataFrame | str]:
        return tabulate_surfaces(self.surfaces)

    def describe_methods(self) -> list[MethodDescription]:
        text = (
            "Models were compared on the same folds and rows, by paired differences. All tuning "
            "used inner folds of the same scheme, within each training set."
        )
        methods = [
            MethodDescription(text),
            *(self.checks.describe_methods() if self.checks else ()),
        ]
        if self.candidates.empty:
            return methods
        benchmark = (
            "The benchmark was a Super Learner (van der Laan, Polley and Hubbard 2007) over these "
            f"candidates: {'; '.join(self.candidates['candidate'])}. Trees were boosted with "
            "XGBoost (Chen and Guestrin 2016)."
        )
        references = (
            "van der Laan, M. J., Polley, E. C. and Hubbard, A. E. (2007). Super Learner. "
            "Statistical Applications in Genetics and Molecular Biology, 6(1).",
            "Chen, T. and Guestrin, C. (2016). XGBoost: A scalable tree boosting system. "
            "Proceedings of KDD '16, 785-794.",
        )
        return [*methods, MethodDescription(benchmark, references)]


def compare_models(study: Study, models: Models | None = None) -> ModelComparison:
    """Score models against the user's formula, on the primary scheme's folds.

    Parameters
    ----------
    study : Study
        Its formula or model is the baseline of every paired gain.
    models : list or dict, optional
        Names, or any scikit-learn estimators. By default the study's `models`, else the zoo.
        Under time folds, `naive` is added. A model that fails in any fold is reported as failed.

    Returns
    -------
    ModelComparison
    """
    kinds = filter(None, (DEPENDENCE_CLASSES.get(part.name) for part in study.dependence))
    grouped = ["mixed"] if any(kind.is_grouping for kind in kinds) else []
    requested = name_estimators(models or study.models or [*grouped, *DEFAULT_MODELS])
    if has_naive_forecast(study):
        requested.setdefault(NAIVE, NAIVE)
    read_by_levels(study)  # Raises before any fit.
    evaluations = study.evaluate({"hypothesis": "hypothesis"} | requested)
    held = {name: item.held_out for name, item in evaluations.items() if item.held_out is not None}
    scores, notes = build_score_table(study.scorer, study.scheme_name, held)
    rows = []
    models_by_note: dict[str, list[str]] = {}
    for name, evaluation in evaluations.items():
        counts = evaluation.unusual_counts
        # The within score allows for the new levels of absorbed factors.
        new_group_count = 0 if study.formula.absorbed else counts.get("new group", 0)
        score = study.scorer.score(held[name], study.metric) if name in held else UNDEFINED
        gain = compute_paired_gain(study.scorer, evaluation.held_out, held.get("hypothesis"))
        rows.append(
            {
                "model": name,
                **{"estimate": score.estimate, "low": score.low, "high": score.high},
                **{"gain": gain.estimate, "gain_low": gain.low, "gain_high": gain.high},
                "seconds": evaluation.seconds,
                "unseen_level": max(counts.get("unseen level", 0), new_group_count),
                "outside_range": counts.get("outside training range", 0),
                "failure": evaluation.failure,
            }
        )
        notes += [f"{name} failed in {evaluation.failure}"] if evaluation.failure else []
        for note in evaluation.describe_notes()[:3]:
            models_by_note.setdefault(note, []).append(name)
    notes += [f"{', '.join(names)}: {note}" for note, names in models_by_note.items()]
    notes += list_missing_value_warnings(study, {k: e.estimator for k, e in evaluations.items()})
    benchmark = evaluations.get("benchmark") or evaluations.get("super_learner")
    return ModelComparison(
        study=study,
        table=pd.DataFrame(rows),
        scores=scores,
        evaluations={(study.scheme_name, name): item for name, item in evaluations.items()},
        candidates=_summarize_candidates(benchmark.details if benchmark else []),
        checks=PredictionChecks.from_evaluations(study, evaluations),
        surfaces=tuple(compute_surfaces(study)) if "hypothesis" in held else (),
        warnings=tuple(dict.fromkeys(notes)),
    )


def _summarize_candidates(details: list[Any]) -> pd.DataFrame:
    rows = [row for fold in details if fold for row in fold["candidates"]]
    frame = pd.DataFrame(rows, columns=["candidate", "deviance", "weight", "winner"])
    return frame.groupby("candidate", sort=False, as_index=False).agg(
        deviance=("deviance", "mean"), weight=("weight", "mean"), wins=("winner", "sum")
    )
