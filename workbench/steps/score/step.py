"""Scores, intervals and paired comparisons of external predictions."""

from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import pandas as pd

from cv_schemes.scoring import Estimate, HeldOut
from cv_schemes.scoring.held_out import HeldOutEffects
from model_zoo.linear.formula_effects import build_effects_model
from workbench.prediction.held_out_table import build_prediction_table
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.results.formatting import format_estimate
from workbench.results.interval_plot import draw_intervals
from workbench.results.prediction_checks import PredictionChecks
from workbench.results.score_notes import describe_metric_scale, find_dominant_unit
from workbench.results.score_tables import build_score_table, compute_paired_gain
from workbench.steps.score.reading import read_predictions
from workbench.study import Study
from workbench.study.by_column import read_by_levels
from workbench.study.naive import NAIVE, has_naive_forecast
from workbench.study.tested_rows import describe_tested_rows

INTERVAL_COLUMNS = ["estimate", "low", "high"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PredictionScores(Result):
    """The scores of predictions that were made outside the study.

    Attributes
    ----------
    table : DataFrame
        Per model: the headline score (`estimate`, `low`, `high`), and its paired `gain` over
        ``hypothesis`` (`gain_low`, `gain_high`).
    scores : DataFrame
        `scheme, model, metric, estimate, low, high` for every metric.
    leads : DataFrame
        The paired lead (`estimate`, `low`, `high`) of the `best` given model over each `other`.
    checks : PredictionChecks
        Where the best given model errs.
    model_count : int
        The number of given models.
    """

    title: ClassVar[str] = "Scores of your predictions"

    table: pd.DataFrame
    scores: pd.DataFrame
    leads: pd.DataFrame
    checks: PredictionChecks
    model_count: int

    @property
    def breakdowns(self) -> pd.DataFrame:
        """`by, level, model, metric, estimate, low, high, rows`, by split and by `by`."""
        return self.checks.breakdowns

    def answers(self) -> list[str]:
        study, scorer = self.study, self.study.scorer
        model, held = next(iter(self.checks.held.items()))
        score, label = self.table.set_index("model").loc[model], scorer.headline.label
        question = study.get_question() + describe_tested_rows(study)
        if pd.isna(score["estimate"]):
            return [f"The {model} model has no defined {label} {question}."]
        unit = find_dominant_unit(scorer, held)
        subject = f"The {model} model"
        if self.model_count > 1:
            subject += f", the best of the {self.model_count} given,"
        sentences = [
            f"{subject} has {label} {format_estimate(score, scorer.decimals)} {question}.",
            unit.describe() if unit else "",
            describe_metric_scale(study),
            *self._describe_leads(),
            *self.checks.list_alerts(),
            *self.checks.describe_levels(),
        ]
        return list(filter(None, sentences))

    def _describe_leads(self) -> list[str]:
        """Compare the best model with the next best given one, and with the hypothesis."""
        leads = self.leads.dropna(subset="estimate").sort_values("estimate", kind="stable")
        rivals = leads[~leads["other"].isin(["hypothesis", NAIVE])].head(1)
        sentences = []
        for lead in pd.concat([rivals, leads[leads["other"] == "hypothesis"]]).itertuples():
            name = self.study.subject if lead.other == "hypothesis" else f"the {lead.other} model"
            estimate, decimals = (
                Estimate(lead.estimate, lead.low, lead.high),
                self.study.scorer.decimals,
            )
            if all(round(value, decimals) == 0 for value in (lead.estimate, lead.low, lead.high)):
                sentences.append(f"It scores the same as {name}, to {decimals} decimals.")
            elif lead.low > 0:
                sentences.append(f"It beats {name} by {format_estimate(estimate, decimals)}.")
            elif lead.high < 0:
                loss = format_estimate(estimate.negate(), decimals)
                sentences.append(f"It is worse than {name} by {loss}.")
            else:
                gain = format_estimate(estimate, decimals)
                sentences.append(f"Its gain over {name}, {gain}, could be chance.")
        return sentences

    def build_json_fields(self) -> dict[str, Any]:
        fields = {"scores": self.scores, "models": self.table, "leads": self.leads}
        return fields | self.checks.build_json_fields()

    def tables(self) -> dict[str, Table]:
        label = self.study.scorer.headline.label
        names = {"estimate": label, "gain_low": "gain low", "gain_high": "gain high"}
        gain = f", and the paired gain over {self.study.subject} (hypothesis)"
        has_gain = "hypothesis" in self.checks.held
        columns = list(self.table) if has_gain else ["model", *INTERVAL_COLUMNS]
        tables = {
            "models": Table(
                f"Held-out {label} {self.study.get_question()}{gain * has_gain}. "
                f"{self.study.scorer.coverage_note}",
                self.table[columns].rename(columns=names),
            ),
            **self.checks.build_tables(),
            "leads": Table(f"The best model's paired lead in {label}.", self.leads, is_detail=True),
            "metrics": Table("Every metric.", self.scores.drop(columns="scheme"), is_detail=True),
        }
        return {name: table for name, table in tables.items() if len(table.frame)}

    def build_charts(self) -> dict[str, Chart]:
        label = f"Held-out {self.study.scorer.headline.label}"
        draw = partial(draw_intervals, self.table.set_index("model"), label, "C0")
        chart = Chart(f"{label}, with 95% intervals.", draw, (7.0, 0.9 + 0.3 * len(self.table)))
        return {"models": chart} | self.checks.build_charts()

    def describe_methods(self) -> list[MethodDescription]:
        text = (
            f"Predictions were made outside the workbench on its {self.study.scheme_name} folds. "
            "Scores were pooled over held-out rows and compared by paired differences. Their 95% "
            f"intervals came from a linearised jackknife over {self.study.scorer.unit_description}."
        )
        return [MethodDescription(text), *self.checks.describe_methods()]

    def build_files(self) -> dict[str, pd.DataFrame | str]:
        held = {(self.study.scheme_name, model): part for model, part in self.checks.held.items()}
        return {"predictions.csv": build_prediction_table(self.study, held)}


def score_predictions(study: Study, predictions: Any) -> PredictionScores:
    """Score predictions that were made elsewhere, on the folds that `folds` exported.

    They get the scores, intervals and paired comparisons of the study's own models. The study's
    ``hypothesis``, and under time folds ``naive``, stand beside them unless they use those names.

    Parameters
    ----------
    study : Study
        The study whose folds were exported: the same data, scheme and seed.
    predictions : DataFrame or path
        One line for each test row of each split of the primary scheme. `row` and `split` count
        from 0, as in folds.csv. `predicted` is the mean on the scale of the formula's left side:
        for a binary outcome, a probability. With more classes, there is one column
        `probability_<label>` for each. Optionally, `model` tells several models apart, and
        `observed` is checked against a numeric outcome.

    Returns
    -------
    PredictionScores

    Examples
    --------
    >>> from workbench import folds
    >>> rows = pd.DataFrame({"x": range(20), "y": [0, 2, 1, 4] * 5})
    >>> study = Study(rows, "y ~ x")
    >>> tests = folds(study).roles.query("role == 'test'").assign(predicted=1.75)
    >>> score_predictions(study, tests).table["model"].tolist()
    ['external', 'hypothesis']
    """
    read_by_levels(study)  # Raises before any fit.
    given, warnings = read_predictions(study, predictions)
    # A saved study lacks the user's estimator, which a study file cannot hold.
    can_fit = not study.has_model or study.user_estimator is not None
    references = ["hypothesis"] * can_fit + [NAIVE] * has_naive_forecast(study)
    evaluations = study.evaluate([name for name in references if name not in given])
    warnings += [f"{name} failed in {e.failure}" for name, e in evaluations.items() if e.failure]
    fitted = PredictionChecks.from_evaluations(study, evaluations)
    effects = _predict_effects(study)
    held = {name: replace(item, effects=effects) for name, item in given.items()} | fitted.held
    scores, notes = build_score_table(study.scorer, study.scheme_name, held)
    table = _tabulate_models(study, scores, held)
    candidates = table.set_index("model")["estimate"].loc[list(given)]
    merits = candidates.map(study.scorer.headline.compute_merit).fillna(-float("inf"))
    best = str(merits.idxmax())
    leads = [
        (best, name, *astuple(compute_paired_gain(study.scorer, held[best], other))[:3])
        for name, other in held.items()
        if name != best
    ]
    return PredictionScores(
        study=study,
        table=table,
        scores=scores,
        leads=pd.DataFrame(leads, columns=["best", "other", *INTERVAL_COLUMNS]),
        checks=replace(fitted, held={best: held[best]} | held),
        model_count=len(given),
        warnings=tuple(dict.fromkeys([*warnings, *notes])),
    )


def _predict_effects(study: Study) -> HeldOutEffects | None:
    """Return the reference of the within score, which every evaluation of `study` carries."""
    if not study.formula.absorbed:
        return None
    model = build_effects_model(study.formula, study.family)
    held = study.evaluate({"effects": model})["effects"].held_out
    return held.effects if held else None


def _tabulate_models(study: Study, scores: pd.DataFrame, held: dict[str, HeldOut]) -> pd.DataFrame:
    table = scores.loc[scores["metric"] == study.metric, ["model", *INTERVAL_COLUMNS]]
    gains = [
        astuple(compute_paired_gain(study.scorer, item, held.get("hypothesis")))[:3]
        for item in held.values()
    ]
    table[["gain", "gain_low", "gain_high"]] = gains
    return table.reset_index(drop=True)
