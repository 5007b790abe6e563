"""Where held-out predictions err: by split and level, in calibration, and beside `naive`."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from cv_schemes.scoring import Estimate, HeldOut
from cv_schemes.scoring.metrics import BIAS
from workbench.execution.evaluator import Evaluation
from workbench.results.base import Chart, MethodDescription, Table
from workbench.results.bias import ClearBias, find_clear_bias
from workbench.results.breakdowns import MAX_SPLIT_COUNT, build_breakdown, concatenate_breakdowns
from workbench.results.calibration import (
    build_calibration_chart,
    build_observed_chart,
    tabulate_calibration,
)
from workbench.results.error_map import build_error_map
from workbench.results.formatting import format_estimate
from workbench.results.interval_plot import draw_level_scores
from workbench.results.score_notes import find_dominant_unit
from workbench.results.time_plot import build_time_chart
from workbench.study import Study
from workbench.study.by_column import read_by_levels
from workbench.study.lags import find_time_folds
from workbench.study.naive import NAIVE, has_naive_forecast

MAX_CHART_LEVEL_COUNT = 30
# The headline names the best and worst of the levels with at least this many tested rows.
MIN_NAMED_ROW_COUNT = 10


@dataclass(frozen=True, eq=False)
class PredictionChecks:
    """The sentences, tables and charts that steps add about predictions in the primary scheme.

    Each part is computed when first read.

    Attributes
    ----------
    study : Study
    held : dict of str to HeldOut
        Predictions by model name. Sentences and charts are about the first.
    naive_details : list of dict
        The naive forecast's `details_` in each split.
    """

    study: Study
    held: dict[str, HeldOut]
    naive_details: list[dict[str, Any]]

    @classmethod
    def from_evaluations(cls, study: Study, evaluations: dict[str, Evaluation]) -> PredictionChecks:
        """Return the checks of the models in `evaluations` that did not fail."""
        held = {name: item.held_out for name, item in evaluations.items() if item.held_out}
        details = evaluations[NAIVE].details if NAIVE in held else []
        return cls(study, held, [item for item in details if item and "season" in item])

    @property
    def _model(self) -> str:
        return next(iter(self.held))

    @property
    def _subject(self) -> str:
        return self.study.subject if self._model == "hypothesis" else f"the {self._model} model"

    @cached_property
    def breakdowns(self) -> pd.DataFrame:
        """`by, level, model, metric, estimate, low, high, rows`, by split and by `by`."""
        if not self.held:
            return concatenate_breakdowns([])
        scorer, first, tables = self.study.scorer, self.held[self._model], []
        if first.split.max() < MAX_SPLIT_COUNT:
            metrics = [name for name in scorer.metrics if name in (self.study.metric, BIAS.name)]
            tables.append(build_breakdown(scorer, "split", first.split, self.held, metrics))
        if (levels := read_by_levels(self.study)) is not None:
            by = str(self.study.config.by)
            tables.append(build_breakdown(scorer, by, levels[first.row], self.held, scorer.metrics))
        return concatenate_breakdowns(tables)

    @cached_property
    def bias(self) -> ClearBias | None:
        """The first model's bias, if it is clear."""
        return find_clear_bias(self.study.scorer, self.held[self._model]) if self.held else None

    @cached_property
    def naive_gain(self) -> Estimate | None:
        """The first model's paired gain over the naive forecast, in the headline metric."""
        if not self.naive_details or self._model == NAIVE or not has_naive_forecast(self.study):
            return None
        return self.study.scorer.gain(self.held[self._model], self.held[NAIVE], self.study.metric)

    @cached_property
    def calibration(self) -> pd.DataFrame | None:
        """The first model's calibration table, if the outcome is binary."""
        family = get_family(self.study.family)
        if not self.held or not family.is_categorical or family.is_multiclass:
            return None
        return tabulate_calibration(self.study.scorer, self.held[self._model])

    def list_alerts(self) -> list[str]:
        """Return the sentences on a dominant fold, a clear bias and an unbeaten naive forecast."""
        sentences = self._describe_dominant_fold()
        sentences += [self.bias.describe(self._subject)] if self.bias else []
        if (gain := self.naive_gain) and not gain.low > 0 and not np.isnan(gain.estimate):
            scorer = self.study.scorer
            score = scorer.score(self.held[NAIVE], self.study.metric).estimate
            verb = "does not clearly beat" if gain.estimate > 0 else "does not beat"
            sentences.append(
                f"{self._subject} {verb} a naive forecast ({self._describe_naive_rule()}), which "
                f"has {scorer.headline.label} {score:z.{scorer.decimals}f}: its gain over that is "
                f"{format_estimate(gain, scorer.decimals)}."
            )
        return list(map(_capitalize, sentences))

    def _describe_dominant_fold(self) -> list[str]:
        """Name a fold with over half of the error and over twice its fraction of the weight."""
        scorer, held = self.study.scorer, next(iter(self.held.values()), None)
        if held is None or self.study.scheme.is_shuffled or np.bincount(held.row).max() > 1:
            return []
        folds = np.zeros(len(scorer.y), dtype=int)
        folds[held.row] = held.split
        if not (dominant := scorer.find_dominant_unit(held, self.study.metric, folds)):
            return []
        fold, share = dominant
        fraction = np.average(held.split == fold, weights=scorer.weights[held.row])
        if share <= 2 * fraction or find_dominant_unit(scorer, held):
            return []
        return [
            f"Fold {fold + 1} of {held.split.max() + 1} makes {share:.0%} of the error of "
            f"{self._subject}, with {fraction:.0%} of the tested rows."
        ]

    def describe_levels(self) -> list[str]:
        """Return a sentence with the best and worst level of `by`, if the study has one."""
        rows, scorer = self._level_scores.dropna(subset="estimate"), self.study.scorer
        rows = rows[rows["rows"] >= MIN_NAMED_ROW_COUNT]
        if len(rows) < 2:
            return []
        merit = scorer.headline.compute_merit(rows["estimate"].to_numpy(dtype=float))
        by, label = self.study.config.by, scorer.headline.label
        worst, best = (
            f"{by} = {row['level']}, with {label} {format_estimate(row, scorer.decimals)}"
            for row in (rows.iloc[merit.argmin()], rows.iloc[merit.argmax()])
        )
        subject = _capitalize(self._subject)
        return [f"{subject} scores worst at {worst}, and best at {best}{self._reference_note}."]

    @property
    def _reference_note(self) -> str:
        scorer = self.study.scorer
        is_relative = self.study.metric == scorer.default_metric and not scorer.headline.is_within
        return ", each against its own rows' mean" * is_relative

    @property
    def _level_scores(self) -> pd.DataFrame:
        """The first model's headline score at each level of `by`."""
        if (by := self.study.config.by) is None or not self.held:
            return concatenate_breakdowns([])
        table = self.breakdowns
        keys = table[["by", "model", "metric"]]
        return table[(keys == [by, self._model, self.study.metric]).all(axis=1)]

    def _describe_naive_rule(self) -> str:
        seasons = Counter(item["season"] for item in self.naive_details)
        rules = [
            f"the last known value at the same point of a cycle of {season}"
            if season
            else "the last known value"
            for season, _ in seasons.most_common(1)
        ]
        return rules[0] + " in most folds" * (len(seasons) > 1)

    def build_json_fields(self) -> dict[str, Any]:
        """Return the keys of results.json."""
        fields: dict[str, Any] = {
            "breakdowns": self.breakdowns,
            "clear_bias": self.bias and {"model": self._model, **self.bias.to_dict()},
        }
        if gain := self.naive_gain:
            fields["naive"] = {
                "model": self._model,
                **{"gain": gain.estimate, "low": gain.low, "high": gain.high},
                "seasons": [item["season"] for item in self.naive_details],
            }
        if self.calibration is not None:
            fields["calibration"] = self.calibration.assign(model=self._model)
        return fields

    def build_tables(self) -> dict[str, Table]:
        """Tabulate the headline metric and the bias of each subset, and the calibration."""
        label, tables = self.study.scorer.headline.label, {}
        for by, rows in self.breakdowns.groupby("by", sort=False):
            keys, note = ["level", "model"], ""
            frame = rows.loc[
                rows["metric"] == self.study.metric, [*keys, "estimate", "low", "high", "rows"]
            ]
            if self.study.metric != BIAS.name and len(bias := rows[rows["metric"] == BIAS.name]):
                frame = frame.assign(bias=bias["estimate"].to_numpy())
                note = " Bias is the mean of predicted minus observed."
            # A suffix keeps a column named like another heading distinct.
            heading = f"{by} (level)" if by in {*frame, label} else by
            tables[f"scores_by_{by}"] = Table(
                f"Held-out {label} by {by}{self._reference_note}, with 95% intervals.{note}",
                frame.rename(columns={"level": heading, "estimate": label}),
                is_detail=by == "split",
            )
        if self.calibration is not None:
            caption = f"The observed rate in bins of the held-out probability of {self._subject}."
            tables["calibration"] = Table(caption, self.calibration, is_detail=True)
        return tables

    def build_charts(self) -> dict[str, Chart]:
        """Chart the first model's predictions by level, location, time and outcome."""
        study, charts = self.study, {}
        if len(rows := self._level_scores.dropna(subset="estimate")):
            charts["scores_by_level"] = self._build_level_chart(rows)
        if not self.held:
            return charts
        held = self.held[self._model]
        charts |= build_error_map(study, held, self._subject)
        if get_family(study.family).is_multiclass:
            return charts
        if time_folds := find_time_folds([study.scheme]):
            label = self._subject if self._model == "hypothesis" else self._model
            series = {label: held} | {name: self.held[name] for name in self.held if name == NAIVE}
            charts["over_time"] = build_time_chart(study, time_folds, series)
        if self.calibration is None:
            chart = build_observed_chart(study, held, self._subject)
            return charts | {"observed_predicted": replace(chart, is_detail=bool(charts))}
        chart = build_calibration_chart(study, held, self.calibration, self._subject)
        return charts | {"calibration": chart}

    def _build_level_chart(self, rows: pd.DataFrame) -> Chart:
        label, by = self.study.scorer.headline.label, self.study.config.by
        shown = rows.nlargest(MAX_CHART_LEVEL_COUNT, "rows").sort_index()
        subset = f", for the {len(shown)} largest of {len(rows)} levels" * (len(shown) < len(rows))
        caption = f"Held-out {label} of {self._subject} by {by}{subset}, with 95% intervals."
        draw = partial(draw_level_scores, shown.set_index("level"), self.study.scorer.headline)
        return Chart(caption, draw, (7.0, 0.9 + 0.22 * len(shown)))

    def describe_methods(self) -> list[MethodDescription]:
        """Describe the naive forecast, if there is one."""
        if not self.naive_details:
            return []
        return [
            MethodDescription(
                "A naive forecast repeated each unit's last known outcome, or its last one in the "
                "same season where that forecast the training rows clearly better."
            )
        ]


def _capitalize(text: str) -> str:
    return text[0].upper() + text[1:]
