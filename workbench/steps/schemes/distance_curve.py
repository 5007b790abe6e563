"""The score by distance from the training data, with its sentence, table and chart."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.dependence.distances import DistanceScale, NumericScale
from cv_schemes.optimism.empirical import SMALL_GAP_FRACTION
from cv_schemes.scoring import Estimate, Metric
from workbench.results.base import Chart, MethodDescription, Table
from workbench.results.breakdowns import BREAKDOWN_COLUMNS
from workbench.results.formatting import format_estimate
from workbench.steps.schemes.distance_design import BUFFERED, TARGETS
from workbench.steps.schemes.distance_plot import draw_distance_curve

DISTANCE_METHOD = MethodDescription(
    "Held-out predictions were also scored in bins of their distance from the training data, with "
    "one denominator for all bins. An effect of distance was tested on the same rows, predicted "
    "from far and under shuffled folds."
)


@dataclass(frozen=True, kw_only=True)
class DistanceContrast:
    """The test of an effect of distance on one `model`.

    Attributes
    ----------
    model : str
    near, far : str
        Two ranges of distance, in which the model has `near_score` and `far_score`.
    loss : Estimate
        How much worse the far rows score than the same rows do under shuffled folds. The two
        ranges hold different rows, so only this paired difference shows an effect of distance.
    has_less_data : bool
        Whether the far fits had fewer training rows than those shuffled folds.
    """

    model: str
    near: str
    near_score: Estimate
    far: str
    far_score: Estimate
    loss: Estimate
    has_less_data: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class DistanceCurve:
    """Scores in bins of one kind of distance from the training data.

    Attributes
    ----------
    scale : LevelScale or NumericScale
    metric : Metric
        The headline metric.
    bins : DataFrame
        From near to far: ``level, min_distance, max_distance``, the number of distinct ``rows``,
        the mean number of ``training_rows``, and the ``folds`` that made the predictions.
    scores : DataFrame
        ``level, model, metric, estimate, low, high``, and the score of the same rows under
        ``shuffled`` folds. If that changes from bin to bin too, the bins hold different rows.
    contrasts : list of DistanceContrast
        One per model.
    positions : DataFrame
        The fraction of each scheme's test rows, and of the targets, by level and ``farther``.
    shortfall : float or None
        The distance that was asked for, if no buffer reached it.
    requested_level : str or None
        The bin that is nearest to the study's `max_distance`.
    has_other_denominator : bool
        Whether the scheme's own score is relative to fewer rows than the bins' scores are.
    note : str
        How to read the scores, for captions.
    decimals : int
        Of a score in a sentence.
    """

    scale: DistanceScale
    metric: Metric
    bins: pd.DataFrame
    scores: pd.DataFrame
    contrasts: list[DistanceContrast]
    positions: pd.DataFrame
    shortfall: float | None
    requested_level: str | None
    has_other_denominator: bool
    note: str
    decimals: int = 3

    @property
    def breakdowns(self) -> pd.DataFrame:
        """The rows of `breakdowns` in results.json."""
        table = self.scores.merge(self.bins[["level", "rows"]]).assign(by="distance")
        return table[BREAKDOWN_COLUMNS]

    @property
    def _headline_scores(self) -> pd.DataFrame:
        return self.scores[self.scores["metric"] == self.metric.name]

    def describe(self, subject: str) -> str:
        """State how the first model's score depends on distance, and where the targets lie.

        Parameters
        ----------
        subject : str
            The words for the model named ``hypothesis``.

        Returns
        -------
        str
        """
        sentences = []
        if self.contrasts:
            first, *others = self.contrasts
            names = {item.model: f"The {item.model} model" for item in self.contrasts}
            names["hypothesis"] = subject.capitalize()
            sentences.append(f"{names[first.model]} {self._describe_contrast(first)}")
            if worse := list(filter(self._is_clear_loss, others)):
                largest = max(worse, key=lambda item: item.loss.estimate)
                sentences.append(
                    f"{names[largest.model]} loses {self._format(largest.loss)} there."
                )
        if self.requested_level and (score := self._describe_level(self.requested_level, subject)):
            position = self.scale.format_position(self.requested_level)
            sentences.append(f"{position.capitalize()}, {score}.")
        if self.has_other_denominator and any(self.metric.label in text for text in sentences):
            sentences.append(
                f"By distance, {self.metric.label} is relative to all rows' variation, so it is "
                "higher where the outcome varies less."
            )
        return " ".join([*sentences, *self._describe_targets(subject)])

    def _describe_level(self, level: str, subject: str) -> str:
        """Return the first model's score in the bin `level`, if buffered folds were needed there.

        The contrast covers only the distances that a scheme reaches.
        """
        [folds] = self.bins.loc[self.bins["level"] == level, "folds"]
        scores = self._headline_scores.query("level == @level").dropna(subset="estimate")
        if scores.empty or not any(name.startswith(BUFFERED) for name in folds):
            return ""
        first = scores.iloc[0]
        name = subject if first["model"] == "hypothesis" else f"the {first['model']} model"
        return f"{name} has {self.metric.label} {format_estimate(first, self.decimals)}"

    def _format(self, score: Estimate) -> str:
        return "undefined" if np.isnan(score.estimate) else format_estimate(score, self.decimals)

    def _is_clear_loss(self, contrast: DistanceContrast) -> bool:
        """Whether the loss is above 0, and not small beside the error that remains."""
        perfect_score = np.clip(self.metric.ideal, 0, 1)
        error, loss = abs(contrast.far_score.estimate - perfect_score), contrast.loss
        return bool(loss.low > 0 and loss.estimate >= SMALL_GAP_FRACTION * error)

    def _describe_contrast(self, contrast: DistanceContrast) -> str:
        near = f"{self._format(contrast.near_score)} {self.scale.format_position(contrast.near)}"
        far = f"{self._format(contrast.far_score)} {self.scale.format_position(contrast.far)}"
        label, loss = self.metric.label, contrast.loss
        # Without a paired loss, the near score may differ only because it is that of other rows.
        if self._is_clear_loss(contrast):
            sizes = "that train on more rows" if contrast.has_less_data else "of equal size"
            return (
                f"predicts worse far from its training data: {label} {near}, and {far}. The far "
                f"rows lose {self._format(loss)} against shuffled folds {sizes}."
            )
        if np.isnan(loss.low):
            return f"has {label} {far}. The units are too few to test an effect of distance."
        verdict = "loses little" if loss.low > 0 else "shows no clear loss"
        verdict = "predicts better" if loss.high < 0 else verdict
        return (
            f"{verdict} far from its training data: {self.scale.format_position(contrast.far)}, "
            f"the rows lose {self._format(loss)} against shuffled folds."
        )

    def _describe_targets(self, subject: str) -> list[str]:
        if TARGETS not in self.positions.index:
            return []
        fractions = self.positions.loc[TARGETS]
        median = fractions.index[np.searchsorted(fractions.cumsum(), 0.5)]
        beyond = f"{fractions['farther']:.0%} of the targets lie beyond every scored distance."
        if median == "farther":
            return [beyond]
        position = self.scale.format_position(median).removeprefix("for rows ")
        score = self._describe_level(median, subject)
        sentence = f"The median target lies {position}{f', where {score}' * bool(score)}."
        return [sentence, beyond] if round(fractions["farther"], 2) else [sentence]

    def list_warnings(self) -> list[str]:
        """Return a warning if the curve ends too early."""
        if self.shortfall is None or not isinstance(self.scale, NumericScale):
            return []
        return [
            f"Few or no held-out predictions reach {self.scale.format_length(self.shortfall)}, "
            "because wider buffers leave too few training rows. No score here describes "
            "predictions at that distance.",
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return this curve's entry of `distance_curves` in results.json."""
        return {
            "title": self.scale.title,
            "bins": self.bins,
            "scores": self.scores,
            "contrasts": list(map(asdict, self.contrasts)),
            "positions": self.positions.rename_axis(index="name", columns="level")
            .stack()
            .reset_index(name="fraction"),
        }

    def build_table(self, *, is_brief: bool = False) -> Table:
        """Tabulate the headline metric; unless `is_brief`, with each bin's folds and their size."""
        details = [] if is_brief else ["training_rows", "folds"]
        label, bins = self.metric.label, self.bins[["level", "rows", *details]]
        table = self._headline_scores.drop(columns="metric").merge(bins)
        names = {"level": "distance", "estimate": label, "shuffled": "same rows, shuffled"}
        caption = (
            f"Held-out {label} by distance from the training data. Bins hold different rows: only "
            "the difference from 'same rows, shuffled' can be due to distance."
        )
        table = table.rename(columns=names | {"training_rows": "training rows"})
        return Table(f"{caption} {self.note}".strip(), table)

    def build_chart(self) -> Chart:
        """Chart the headline metric above each scheme's position."""
        caption = (
            f"Held-out {self.metric.label} by distance from the training data, with 95% intervals. "
            "Dotted lines score the same rows under shuffled folds. Below: where each scheme's "
            f"test rows lie. {self.note}"
        )
        draw = partial(
            draw_distance_curve,
            scores=self._headline_scores,
            positions=self.positions,
            title=self.scale.title,
            metric=self.metric,
        )
        return Chart(caption.strip(), draw, (7.0, 3.7 + 0.3 * len(self.positions)))
