"""The record of a refit, in numbers and in words."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import pandas as pd

from cv_schemes.scoring import METRIC_LABELS, Estimate
from workbench.export import build_export_files, build_scripts
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.results.score_notes import find_dominant_unit
from workbench.results.score_tables import is_refit_rejected
from workbench.search.estimator import Refit
from workbench.search.shapes import Revision
from workbench.steps.refit import plots
from workbench.steps.refit.explanation import Explanation
from workbench.steps.refit.extrapolation import Extrapolation

PANELS_PER_PAGE, MAX_PANEL_COUNT = 12, 36
MIN_STABILITY, MIN_GAP = 0.5, 0.005
MAIN_GAIN_FRACTION, MAX_NAMED_STEPS = 0.9, 3
REFERENCES = (
    "Verhagen, M. D. (2024). Incorporating machine learning into sociological model-building. "
    "Sociological Methodology, 54(2).",
    "Lundberg, S. M., et al. (2020). From local explanations to global understanding with "
    "explainable AI for trees. Nature Machine Intelligence, 2(1).",
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RefitResult(Result):
    """The way from the user's formula to the final one.

    Attributes
    ----------
    formula : str
        The final formula, with its outcome.
    model : Refit
        The search on all rows.
    scores : DataFrame
        Of hypothesis, benchmark and refit, each tuned or searched anew in every fold.
    gap, gain : Estimate
        The benchmark's lead over the hypothesis, and the refit's.
    extrapolation : Extrapolation or None
        The few test `rows` outside their fold's training range, and the `gap_without` them.
    ladder : DataFrame
        A row per change. Its `score` and `gain` hold the formula fixed, so they are optimistic.
        `stability` is the share of folds that chose the same shape in the same columns.
    fold_terms : list
        The terms that each outer fold added.
    changed_fold_count : int
        The outer folds in which the search changed the formula, if only by bounds.
    explanation : Explanation
        The SHAP values behind the proposed terms.
    subsets : DataFrame or None
        The gap for growing subsets of the variables.
    focus : Result or None
        The effect of the study's focus variable.
    """

    title: ClassVar[str] = "Which readable formula recovers that fit"

    formula: str
    model: Refit
    scores: pd.DataFrame
    gap: Estimate
    gain: Estimate
    extrapolation: Extrapolation | None
    ladder: pd.DataFrame
    fold_terms: list[list[str]]
    changed_fold_count: int
    explanation: Explanation
    subsets: pd.DataFrame | None
    focus: Result | None

    @property
    def gap_closed(self) -> float | None:
        """The refit's gain over the benchmark's lead. None if that lead could be 0."""
        known = self.gap.low > 0 and "refit" in self.headline
        return self.gain.estimate / self.gap.estimate if known else None

    @property
    def metric(self) -> str:
        return self.study.metric

    @property
    def headline(self) -> dict[str, float]:
        """Each model's nested score in the headline metric."""
        rows = self.scores[self.scores["metric"] == self.metric]
        return dict(zip(rows["model"], rows["estimate"], strict=True))

    @property
    def bounded(self) -> list[str]:
        """The variables that the final formula holds inside their training range."""
        return [name for name in self.study.variables if name in self.model.revision_.bounded]

    @property
    def proposals(self) -> pd.DataFrame:
        """All that the SHAP values proposed on all rows, with the evidence."""
        revision = Revision(self.model.revision_.scales)
        rows = [
            ("curve", p.columns[0], revision.format_term((p.shape,)), p.strength, p.fraction)
            if p.shape
            else ("pair", ", ".join(p.columns), "", p.strength, p.fraction)
            for p in self.model.proposals_
        ]
        return pd.DataFrame(rows, columns=["kind", "columns", "terms", "strength", "share"])

    def _format(self, value: float) -> str:
        return f"{value:z.{self.study.scorer.decimals}f}"

    def answers(self) -> list[str]:
        sentences = self._describe_no_change() if self.ladder.empty else self._describe_changes()
        return [*sentences, *self._describe_extrapolation()]

    def _describe_changes(self) -> list[str]:
        sentences = [
            self._describe_gain() + self._describe_dominant_unit(),
            f"The refit is: {self.formula}.",
        ]
        for rung in self.ladder.nlargest(MAX_NAMED_STEPS, "gain").itertuples():
            doubt = f" Only {rung.stability:.0%} of the folds agree."
            doubt = " No fold chose this shape." if rung.stability == 0 else doubt
            sentences.append(rung.meaning + doubt * bool(rung.stability < MIN_STABILITY))
        return sentences

    def _describe_gain(self) -> str:
        score, count = self.headline, len(self.ladder)
        subject = f"Your formula with {count} change{'s' * (count > 1)}"
        if "refit" not in score:
            return f"{subject} has no honest score, because the search failed in a fold."
        change = (
            f"The refit takes {METRIC_LABELS[self.metric]} from "
            f"{self._format(score['hypothesis'])} to {self._format(score['refit'])} "
            f"{self.study.get_question()}"
        )
        if is_refit_rejected(self.gain.estimate):
            return f"{change}. That is no better: keep your formula."
        if self.gap_closed is not None:
            change += f", closing {self.gap_closed:.0%} of the gap to the benchmark"
            if self.model.revision_.group:
                change += ", which is not told the groups"
        doubt = "" if self.gain.low > 0 else " That gain could be chance."
        return f"{change}.{doubt}{self._describe_main_steps()}"

    def _describe_dominant_unit(self) -> str:
        scorer, scheme = self.study.scorer, self.study.scheme_name
        before, after = (self.evaluations[scheme, m].held_out for m in ("hypothesis", "refit"))
        if after is None or not (unit := find_dominant_unit(scorer, before)):
            return ""
        score = scorer.score(after, self.metric, unit.other_rows).estimate
        return f" {unit.describe("your formula's")} The refit then has {self._format(score)}."

    def _describe_main_steps(self) -> str:
        """Count the fewest steps that give most of the ladder's gain, and name the stable ones."""
        rungs, total = self.ladder.sort_values("gain", ascending=False), self.ladder["gain"].sum()
        if not total > 0:
            return ""
        count = int((rungs["gain"].cumsum() < MAIN_GAIN_FRACTION * total).sum()) + 1
        main = rungs.head(count)
        stable = main[main["stability"] >= MIN_STABILITY].head(MAX_NAMED_STEPS)
        names = ", ".join(stable["term"].mask(stable["kind"] == "bounds", "bounded inputs"))
        if len(rungs) == 1:
            return f" The one change is {names}." if names else " Most folds chose otherwise."
        claim = (
            f" {count} of its {len(rungs)} steps give{'s' * (count == 1)} "
            f"{MAIN_GAIN_FRACTION:.0%} of the gain"
        )
        if not names:
            return f"{claim}, but most folds chose otherwise."
        return f"{claim}{': ' if len(stable) == count else ', above all '}{names}."

    def _describe_no_change(self) -> list[str]:
        if not self.study.max_terms:
            return ["Nothing was added, because max_terms is 0."]
        if not self.study.variables:
            return ["Nothing was added: the formula has no predictor to transform."]
        if not self.model.is_searched_:
            sentences = ["Nothing was added: there are too few units to test any term."]
        elif self.gap.low > 0:
            sentences = [
                "Nothing was added: no readable term improves your formula reliably, although the "
                f"benchmark leads it by {self._format(self.gap.estimate)} "
                f"in {METRIC_LABELS[self.metric]}."
            ]
        else:
            sentences = ["Nothing was added: the search finds nothing missing from your formula."]
        score = self.headline
        if self.changed_fold_count and "refit" in score:
            sentences.append(
                f"In {self.changed_fold_count} of {len(self.fold_terms)} folds the search did "
                f"change it, so its score is {self._format(score['refit'])}, "
                f"against your {self._format(score['hypothesis'])}."
            )
        return sentences

    def _describe_extrapolation(self) -> list[str]:
        """If the refit leaves much of a gap, and most of that gap lies in a few far-out rows."""
        far, gap = self.extrapolation, self.gap.estimate
        min_gap = MIN_GAP * self.study.scorer.headline_unit
        if far and gap > min_gap and max(far.gap_without, self.gain.estimate) < gap / 2:
            return [
                "Most of the benchmark's lead comes from test rows outside their fold's training "
                f"range ({far.rows:,} in all), where a formula extrapolates and trees stay flat. "
                f"Without them the lead is {self._format(far.gap_without)}, "
                f"not {self._format(gap)}."
            ]
        return []

    def build_json_fields(self) -> dict[str, Any]:
        refit = {
            "formula": self.formula,
            "gap_closed": self.gap_closed,
            "terms": self.ladder[self.ladder["kind"] != "bounds"],
            "bounded": self.bounded,
            "ladder": self.ladder[["term", "kind", "gain", "score"]],
            "fold_terms": self.fold_terms,
        }
        if self.subsets is not None:
            refit["subsets"] = self.subsets
        return {
            "scores": self.scores,
            "refit": refit,
            **(self.focus.build_json_fields() if self.focus else {}),
        }

    def list_sections(self) -> list[Result]:
        return [self, *([self.focus] if self.focus else [])]

    def list_findings(self) -> list[tuple[str, list[str]]]:
        return [(part.title, part.answers()) for part in self.list_sections()]

    def tables(self) -> dict[str, Table]:
        tables = {
            "refit_ladder": Table(
                "The changes. Gain and score hold the formula fixed, so they are optimistic.",
                self.ladder.drop(columns=["columns", "kind"]),
                is_detail=True,
            ),
            "refit_scores": Table(
                "Scores with the whole search repeated in every fold.",
                self.scores[self.scores["metric"] == self.metric].drop(columns="scheme"),
            ),
        }
        if self.ladder.empty:
            del tables["refit_ladder"]
        if self.subsets is not None:
            tables["refit_subsets"] = Table("The gap as variables are added.", self.subsets)
        return tables

    def build_charts(self) -> dict[str, Chart]:
        label, charts = METRIC_LABELS[self.metric], {}
        if len(self.ladder):
            charts["refit_ladder"] = Chart(
                "From your formula to the refit, term by term.",
                partial(plots.draw_ladder, self.ladder, self.headline, label),
                (7.0, 2.2 + 0.25 * len(self.ladder)),
            )
        names = self.explanation.importance["variable"].tolist()[:MAX_PANEL_COUNT]
        for page, start in enumerate(range(0, len(names), PANELS_PER_PAGE), 1):
            page_names = names[start : start + PANELS_PER_PAGE]
            charts["refit_shapes" + f"_{page}" * (page > 1)] = Chart(
                "Each variable's SHAP values, under its average effect in either formula.",
                partial(self._draw_shapes, page_names),
                (7.5, 0.8 + 2.1 * plots.compute_panel_layout(len(page_names))[0]),
                is_detail=page > 1 or self.ladder.empty,
            )
        if self.subsets is not None:
            draw = partial(plots.draw_subsets, self.subsets, label)
            charts["refit_subsets"] = Chart("The gap as variables are added.", draw)
        explained = self.explanation.build_charts().items()
        return charts | {name: replace(chart, is_detail=True) for name, chart in explained}

    def build_optional_charts(self) -> dict[str, Chart]:
        return self.explanation.build_optional_charts()

    def _draw_shapes(self, names: list[str], figure: Any) -> None:
        models = {"Your formula": self.study.fit("hypothesis"), "Refit": self.model}
        plots.draw_shapes(self.explanation, names, models, figure)

    def describe_methods(self) -> list[MethodDescription]:
        revision = (
            "Its terms were kept"
            if self.model.keep_terms
            else "Variables could then be rescaled and held inside their training range"
        )
        source = "the model" if self.study.has_model else "gradient-boosted trees"
        text = (
            f"SHAP values of {source} proposed transformations and products of the "
            "formula's variables (Verhagen 2024; Lundberg et al. 2020). The formula was changed "
            "only if it failed a test on the dependent units. "
            f"{revision}, and at most {self.study.max_terms} terms were "
            f"added by forward selection, cross-validated in {self.study.scheme_name} folds. "
            f"The whole search was repeated in each of {len(self.study.get_splits())} outer "
            "training folds to score it, and once on all rows to give the formula."
        )
        return [MethodDescription(text, REFERENCES)]

    def build_files(self) -> dict[str, pd.DataFrame | str]:
        exports = build_export_files(self.study, self.formula, self.model.model_)
        return {"refit_proposals.csv": self.proposals, **exports}

    def scripts(self) -> dict[str, str]:
        """The final regression for statsmodels, R and Stata, by file name, with its data."""
        return build_scripts(self.study, self.formula, self.model.model_)
