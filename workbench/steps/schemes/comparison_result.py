"""The result of `compare_schemes`, with its sentences, tables and chart."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from cv_schemes.scoring import METRIC_LABELS, HeldOut
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.results.breakdowns import concatenate_breakdowns
from workbench.results.formatting import format_estimate
from workbench.results.interval_plot import draw_scores
from workbench.results.prediction_checks import PredictionChecks
from workbench.results.score_notes import DominantUnit, describe_metric_scale
from workbench.steps.schemes.diagnostics import Diagnosis
from workbench.steps.schemes.distance_curve import DISTANCE_METHOD, DistanceCurve
from workbench.steps.schemes.uses import describe_uses
from workbench.study.naive import NAIVE
from workbench.study.tested_rows import count_tested_rows, describe_tested_rows

_CONTROL_SENTENCES = {
    "duplicates": "That is leakage: they test {copies:.0%} of rows while training on an exact "
    "copy, and keeping copies together lowers their score by {explained:.3f}.",
    "grouping": "That is leakage through {through}: keeping the rows of one {through} together "
    "lowers the shuffled score by {explained:.3f}.",
    "range": "That points to extrapolation: test rows outside the training range of a predictor "
    "account for {explained:.3f}.",
    "level": "That points to drift or extrapolation: shifts in the mean error from fold to fold "
    "account for {explained:.3f}.",
}
_OPTIMISM_METHOD = MethodDescription(
    "Optimism was measured as the difference from shuffled folds on the same test rows (Malik "
    "2020). Where a scheme trained on fewer rows, shuffled folds cut to its training sizes "
    "separated that part of the difference.",
    ("Malik, M. M. (2020). A hierarchy of limitations in machine learning. arXiv:2002.05193.",),
)
_CAUSE_SENTENCES = {
    "leakage": "That is consistent with leakage: beyond trends, residuals correlate at "
    "{correlation:.2f} between {between}.",
    "less data": "That is mostly because {scheme} folds train on fewer rows.",
    "unexplained": "The run did not identify its cause.",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SchemeComparison(Result):
    """Scores under each scheme, and the optimism of shuffled folds.

    Attributes
    ----------
    scores : DataFrame
        ``scheme, model, metric, estimate, low, high``, each on the rows that the scheme tests.
    optimism : DataFrame
        The same columns for the gap, on the rows that both schemes test, and its parts
        ``structure`` and ``less_data``. Positive means that shuffled folds are optimistic.
    causes : DataFrame
        The cause of each gap in R² or its like: the ``cause``, and either the ``control``
        that ``explained`` part of the gap (with the column it leaks ``through``, or the fraction
        of rows with ``copies``), or the residuals' ``correlation`` and the rows it is ``between``.
    leaders : DataFrame
        Each scheme's best model and its lead over the second best.
    distance_curves : list of DistanceCurve
        The score by distance from the training data, for each declared dependence.
    uses : DataFrame
        Each ``use`` of a model, the ``scheme`` that scores it if any, and the ``setting`` for it.
    held_out : dict
        The out-of-fold predictions, by scheme and then model.
    dominant_units : dict
        By scheme and model, a declared group that makes over half of the headline score's error.
    checks : PredictionChecks
        Where the predictions of the primary scheme err.
    diagnostics : Diagnosis
        The result of `diagnose`.
    """

    title = "How well it predicts, and how much shuffled folds flatter"

    scores: pd.DataFrame
    optimism: pd.DataFrame
    causes: pd.DataFrame
    leaders: pd.DataFrame
    distance_curves: list[DistanceCurve]
    uses: pd.DataFrame
    held_out: dict[str, dict[str, HeldOut]]
    dominant_units: dict[tuple[str, str], DominantUnit]
    checks: PredictionChecks
    diagnostics: Diagnosis

    @property
    def _questions(self) -> dict[str, str]:
        return {name: self.study.get_question(name) for name in self.study.schemes}

    @property
    def breakdowns(self) -> pd.DataFrame:
        """`by, level, model, metric, estimate, low, high, rows` by split, `by` and distance."""
        by_distance = (curve.breakdowns for curve in self.distance_curves)
        return concatenate_breakdowns([*by_distance, self.checks.breakdowns])

    @property
    def _named_curves(self) -> dict[str, DistanceCurve]:
        curves = enumerate(dict.fromkeys([*self._main_curves, *self.distance_curves]), start=1)
        return {f"distance_{number}" if number > 1 else "distance": item for number, item in curves}

    @property
    def _main_curves(self) -> list[DistanceCurve]:
        # With two levels, such as known and new groups, a curve repeats the scores and their gap.
        return [c for c in self.distance_curves if c.scale.is_numeric or len(c.bins) > 2]

    def list_sections(self) -> list[Result]:
        """Return the comparison and its diagnostics."""
        return [self, self.diagnostics]

    def answers(self) -> list[str]:
        """State the first model's score and gap, its score by distance, uses and best model."""
        scores = self._filter_metric(self.scores).set_index(["scheme", "model"])
        headline = [key for key in scores.index if key[0] == self.study.scheme_name]
        gaps = self._filter_metric(self.optimism).sort_values("estimate", ascending=False)
        keys_by_gap = list(zip(gaps["scheme"], gaps["model"], strict=True))
        others = sorted(keys_by_gap, key=lambda key: key not in headline) or headline
        selected = list(dict.fromkeys([*headline[:1], *others]))[:2]
        explained = self.causes.query("cause != 'unexplained'").set_index(["scheme", "model"]).index
        sentences, causes = [], set()
        for scheme, model in selected:
            text, cause = self._describe_score(scheme, model, scores.loc[scheme, model])
            explanation = "The cause is the same." if cause in causes else cause
            sentences.append(f"{text} {explanation}".strip())
            causes |= {cause} - {""} if (scheme, model) in explained else set()
        if len(self.study.schemes) == 1:
            sentences[0] += " Only shuffled folds were used, so their optimism is not measured."
        notes = describe_metric_scale(self.study), *self.checks.list_alerts()
        sentences[0] = " ".join(
            filter(None, [sentences[0], *notes, *self.checks.describe_levels()])
        )
        sentences[1:1] = filter(None, (c.describe(self.study.subject) for c in self._main_curves))
        best = self._describe_best_models()
        return [*sentences, describe_uses(self.uses), *self._add_naive_lead(best)]

    def _filter_metric(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["metric"] == self.study.metric]

    def _describe_score(self, scheme: str, model: str, score: pd.Series) -> tuple[str, str]:
        """Return the sentences for a score and its gap, and for the gap's cause."""
        subject = self.study.subject.capitalize() if model == "hypothesis" else f"The {model} model"
        question, label = self.study.get_question(scheme), METRIC_LABELS[self.study.metric]
        question += describe_tested_rows(self.study, scheme)
        if pd.isna(score.estimate):
            return f"{subject} has no defined {label} {question}.", ""
        decimals = self.study.scorer.decimals
        text = f"{subject} has {label} {format_estimate(score, decimals)} {question}."
        if unit := self.dominant_units.get((scheme, model)):
            text += f" {unit.describe()}"
        for gap in self._merge_gaps_and_causes().itertuples():
            if (gap.scheme, gap.model) == (scheme, model):
                shuffled = self._compute_shuffled_score(score.estimate, gap)
                return f"{text} {_describe_gap(shuffled, gap, decimals)}", self._explain_gap(gap)
        return text, ""

    def _compute_shuffled_score(self, score: float, gap: Any) -> float:
        """Return the score under shuffled folds that lies `gap` from the scheme's `score`."""
        scorer = self.study.scorer
        if not scorer.headline.has_target:
            return score + (gap.estimate if scorer.headline.ideal > 0 else -gap.estimate)
        shuffled, held = (self.held_out[name][gap.model] for name in ("random", gap.scheme))
        return scorer.score(shuffled, self.study.metric, held.row).estimate

    def _explain_gap(self, gap: Any) -> str:
        """Return the sentences on the cause of `gap`, which was measured in the default metric."""
        metric = self.study.scorer.default_metric
        if gap.metric == metric:
            return _describe_cause(gap)
        gaps = self.optimism.merge(self.causes).set_index(["scheme", "model", "metric"], drop=False)
        [measured] = gaps.loc[[(gap.scheme, gap.model, metric)]].itertuples()
        if not gap.low > 0 or not (cause := _describe_cause(measured)):
            return ""
        return f"In {METRIC_LABELS[metric]} the gap is {measured.estimate:z.3f}. {cause}"

    def _merge_gaps_and_causes(self) -> pd.DataFrame:
        return self._filter_metric(self.optimism).merge(self.causes, on=["scheme", "model"])

    def _add_naive_lead(self, sentences: list[str]) -> list[str]:
        """Qualify `sentences` on the best model if the naive forecast, no candidate, beats it."""
        scores = self._filter_metric(self.scores).set_index(["scheme", "model"])["estimate"]
        merit = scores.map(self.study.scorer.headline.compute_merit)
        for scheme, best in zip(self.leaders["scheme"], self.leaders["best"], strict=True):
            if merit.get((scheme, NAIVE), -float("inf")) > merit[scheme, best]:
                lead = f"But a naive forecast scores better {self.study.get_question(scheme)}."
                return [f"{sentence} {lead}" for sentence in sentences]
        return sentences

    def _describe_best_models(self) -> list[str]:
        leaders = self.leaders.set_index("scheme")
        if "random" not in leaders.index or len(leaders) < 2:
            return []
        shuffled = leaders.loc["random", "best"]
        others = leaders[leaders["best"] != shuffled]
        if others.empty:
            caveat = "" if (leaders["low"] > 0).all() else ", though not always by a clear lead"
            return [f"The best model is {shuffled} under every scheme{caveat}."]
        headline = self.study.scheme_name
        scheme = headline if headline in others.index else others.index[0]
        other = others.loc[scheme]
        caveat = "" if other["low"] > 0 else ", though its lead there is not clear"
        return [
            f"The best model changes: {shuffled} under shuffled folds, but {other['best']} "
            f"{self.study.get_question(scheme)}{caveat}."
        ]

    def build_json_fields(self) -> dict[str, Any]:
        """Return the scores, the optimism and its causes, the best models, and the diagnostics."""
        return {
            "scores": self.scores,
            "optimism": self.optimism,
            "tested_rows": {name: count_tested_rows(self.study, name) for name in self.held_out},
            "optimism_causes": self.causes,
            "best_models": self.leaders,
            **self.checks.build_json_fields(),
            "breakdowns": self.breakdowns,
            "distance_curves": [curve.to_dict() for curve in self.distance_curves],
            "uses": self.uses,
            "dominant_units": [
                {"scheme": scheme, "model": model, **unit.to_dict()}
                for (scheme, model), unit in self.dominant_units.items()
            ],
            **self.diagnostics.build_json_fields(),
        }

    def tables(self) -> dict[str, Table]:
        """Tabulate the headline scores, their optimism, the best models, and all metrics."""
        label = METRIC_LABELS[self.study.metric]
        scores = self._filter_metric(self.scores).drop(columns="metric")
        scores.insert(1, "question", scores["scheme"].map(self._questions))
        tested = {name: count_tested_rows(self.study, name) for name in self.held_out}
        if min(tested.values()) < len(self.study.y):
            scores["tested rows"] = scores["scheme"].map(tested)
        gaps = self._merge_gaps_and_causes()[
            ["scheme", "model", "estimate", "low", "high", "structure", "less_data", "cause"]
        ]
        caveats = [splitter.optimism_caveat for splitter in self.study.schemes.values()]
        level_note = " All but the within score include the error in a held-out level's effect."
        level_note *= bool(self.study.formula.absorbed)
        tables = {
            "schemes": Table(
                f"Held-out {label} under each scheme. {self.study.scorer.coverage_note}",
                scores.rename(columns={"estimate": label}),
            ),
            **{
                name: replace(curve.build_table(), is_detail=curve not in self._main_curves[:1])
                for name, curve in self._named_curves.items()
            },
            **self.checks.build_tables(),
            "optimism": Table(
                f"How much better the {label} is under shuffled folds, on the same rows. 'Less "
                "data' is the part due to smaller training sets; 'structure' is the rest."
                + "".join(f" {caveat}" for caveat in dict.fromkeys(caveats) if caveat),
                gaps.rename(columns={"estimate": "optimism", "less_data": "less data"}),
            ),
            "best_models": Table(f"The best model's paired lead in {label}.", self.leaders),
            "scheme_metrics": Table(f"Every metric under each scheme.{level_note}", self.scores),
        }
        return {name: table for name, table in tables.items() if len(table.frame)}

    def list_main_tables(self) -> list[Table]:
        """Return the scores under each scheme, and by distance where that adds to them."""
        by_distance = [curve.build_table(is_brief=True) for curve in self._main_curves[:1]]
        return [self.tables()["schemes"], *by_distance]

    def build_charts(self) -> dict[str, Chart]:
        """Chart the headline score by distance from the training data, and under each scheme."""
        label, scores = METRIC_LABELS[self.study.metric], self._filter_metric(self.scores)
        caption = f"Held-out {label} under each scheme, with 95% intervals."
        draw = partial(draw_scores, scores=scores, questions=self._questions, label=label)
        charts = {
            name: replace(curve.build_chart(), is_detail=index > 0)
            for index, (name, curve) in enumerate(self._named_curves.items())
        }
        size = 7.0, 1.6 + 0.35 * len(scores)
        charts["schemes"] = Chart(caption, draw, size, is_detail=bool(charts))
        return charts | self.checks.build_charts()

    def describe_methods(self) -> list[MethodDescription]:
        """Describe how scores, intervals and optimism were computed."""
        scoring = MethodDescription(
            "Scores were pooled over held-out rows, and their 95% intervals came from a "
            f"linearised jackknife over {self.study.scorer.unit_description}, widened for the "
            f"errors that the rows of a fold share. {describe_metric_scale(self.study)}".strip()
        )
        methods = [scoring, _OPTIMISM_METHOD] if len(self.optimism) else [scoring]
        methods += self.checks.describe_methods()
        return methods + [DISTANCE_METHOD] * bool(self.distance_curves)


def _describe_cause(gap: Any) -> str:
    template = _CONTROL_SENTENCES.get(gap.control) or _CAUSE_SENTENCES.get(gap.cause, "")
    sentence = template.format(**gap._asdict())
    if sentence and gap.cause != "less data" and gap.less_data > gap.estimate / 4:
        split = f"Smaller training sets account for {gap.less_data:.3f}"
        return f"{split}, which leaves {gap.structure:.3f}. {sentence}"
    return sentence


def _describe_gap(score: float, gap: Any, decimals: int) -> str:
    shuffled = f"Shuffled folds give {score:z.{decimals}f} on the same rows"
    if gap.cause == "small" and gap.low > 0:
        return f"{shuffled}, a small gap of {format_estimate(gap, decimals)}."
    if gap.low > 0:
        return f"{shuffled}, flattering it by {format_estimate(gap, decimals)}."
    if gap.high < 0:
        return f"{shuffled}, which is worse: a gap of {format_estimate(gap, decimals)}."
    if pd.isna(gap.low):
        return f"{shuffled}, a gap of {gap.estimate:z.{decimals}f}, with too few units to judge it."
    return f"{shuffled}; the gap of {format_estimate(gap, decimals)} could be chance."
