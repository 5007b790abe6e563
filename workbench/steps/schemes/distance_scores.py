"""Scores of held-out predictions in bins of distance from their training data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress

import numpy as np
import pandas as pd

from cv_schemes.optimism.empirical import SIZE_TOLERANCE
from cv_schemes.scoring import HeldOut
from cv_schemes.scoring.held_out import HeldOutEffects
from cv_schemes.scoring.subsets import SubsetScorer, has_common_denominator
from cv_schemes.typing import IndexArray
from workbench.steps.schemes.distance_curve import DistanceContrast, DistanceCurve
from workbench.steps.schemes.distance_design import SHUFFLED, DistanceDesign, Selection
from workbench.study import Study
from workbench.study.tested_rows import count_tested_rows

type Predictions = Mapping[str, Mapping[str, HeldOut]]
"""Held-out predictions, by scheme and then model."""

SCORE_COLUMNS = ["level", "model", "metric", "estimate", "low", "high", "shuffled"]


def compute_distance_curve(
    study: Study, design: DistanceDesign, held_out: Predictions, controls: Predictions
) -> DistanceCurve | None:
    """Score each model in each bin of a design.

    Parameters
    ----------
    study : Study
    design : DistanceDesign
    held_out : dict
        The predictions of every source of `design`. A model may lack those of buffered folds.
    controls : dict
        The predictions of shuffled folds with a scheme's training sizes, where those differ.

    Returns
    -------
    DistanceCurve or None
        None if no model could be fitted in all of the curve's schemes.
    """
    schemes = [source.name for source in design.sources if not source.is_buffered]
    models = [name for name in held_out[SHUFFLED] if all(name in held_out[s] for s in schemes)]
    if not models:
        return None
    binned = _BinnedPredictions(study, design, held_out, models)
    contrasts = []
    if selections := design.select_contrast():
        contrasts = [binned.measure_contrast(model, *selections, controls) for model in models]
    return DistanceCurve(
        scale=design.dependence.distance_scale,
        metric=study.scorer.headline,
        bins=binned.table,
        scores=binned.scores,
        contrasts=[item for item in contrasts if item],
        positions=design.tabulate_positions(),
        shortfall=design.shortfall,
        requested_level=design.find_requested_level(),
        has_other_denominator=has_common_denominator(study.scorer.headline)
        and count_tested_rows(study, design.scheme) < len(study.y),
        note=_format_note(study, design),
        decimals=study.scorer.decimals,
    )


def _format_note(study: Study, design: DistanceDesign) -> str:
    metric, sentences = study.scorer.headline, []
    if metric.is_within:
        sentences.append("Each bin is compared with the absorbed effects alone, at its distance.")
    elif has_common_denominator(metric):
        sentences.append(
            f"The {metric.label} has one denominator, that of all rows, so it is higher where the "
            "outcome varies less."
        )
    if study.dataset.lagged_outcome and design.dependence.column_type == "time":
        sentences.append(
            "Predictions use observed lags of the outcome, so this distance is the age of the "
            "fit, and not the horizon of a forecast."
        )
    return " ".join(sentences)


@dataclass
class _BinnedPredictions:
    """Scores the bins of one `design`, for each of `models`."""

    study: Study
    design: DistanceDesign
    held_out: Predictions
    models: list[str]

    @cached_property
    def _codes(self) -> list[IndexArray]:
        return self.design.encode_sources()

    @cached_property
    def _scorer(self) -> SubsetScorer:
        rows = np.concatenate([source.rows for source in self.design.sources[:-1]])
        return SubsetScorer(self.study.scorer, np.flatnonzero(np.bincount(rows)))

    @cached_property
    def _source_counts(self) -> IndexArray:
        """The number of predictions by source and bin."""
        bin_count = len(self.design.bins.labels)
        return np.array([np.bincount(c[c >= 0], minlength=bin_count) for c in self._codes])

    @cached_property
    def table(self) -> pd.DataFrame:
        """See `DistanceCurve.bins`."""
        sources, records = self.design.sources, []
        codes, distances, sizes, rows = (
            np.concatenate(self._codes),
            np.concatenate([source.distances for source in sources]),
            np.concatenate([source.training_sizes for source in sources]),
            np.concatenate([source.rows for source in sources]),
        )
        for index, label in enumerate(self.design.bins.labels):
            entries, counts = np.flatnonzero(codes == index), self._source_counts[:, index]
            names = [source.name for source, count in zip(sources, counts, strict=True) if count]
            records.append(
                {
                    "level": label,
                    "min_distance": distances[entries].min(),
                    "max_distance": distances[entries].max(),
                    "rows": np.count_nonzero(np.bincount(rows[entries])),
                    "training_rows": round(sizes[entries].mean()),
                    "folds": list(dict.fromkeys(names)),
                }
            )
        return pd.DataFrame(records)

    @cached_property
    def _prepared(self) -> dict[tuple[str, str], list[HeldOut | None]]:
        """Each source's predictions, by model and metric."""
        scorer = self.study.scorer
        # A ratio such as R² is followed by the error that it is made from.
        errors = [name for name in scorer.main_metrics if scorer.get_metric(name).ideal < 0]
        by_source = [self.held_out[source.name] for source in self.design.sources]
        return {
            (model, metric): [
                scorer.prepare_predictions(held[model], metric) if model in held else None
                for held in by_source
            ]
            for model in self.models
            for metric in [self.study.metric, *errors[:1]]
        }

    @cached_property
    def scores(self) -> pd.DataFrame:
        """See `DistanceCurve.scores`."""
        records: dict[tuple[str, str], list[tuple]] = {key: [] for key in self._prepared}
        is_numeric = self.design.dependence.distance_scale.is_numeric
        # Bins are the outer loop, so that the scorer selects each bin's units once.
        for index, label in enumerate(self.design.bins.labels):
            sources = compress(self.design.sources, self._source_counts[:, index])
            is_buffered = is_numeric and any(source.is_buffered for source in sources)
            for (model, metric), predictions in self._prepared.items():
                if (held := self._select_bin(predictions, index)) is not None:
                    score = self._scorer.score(held, metric, has_level_shifts=is_buffered)
                    estimate = score.estimate, score.low, score.high
                    shuffled = self._select_rows(predictions[-1], held.row)
                    reference = self._scorer.compute_value(shuffled, metric)
                    records[model, metric].append((label, model, metric, *estimate, reference))
        return pd.DataFrame(chain(*records.values()), columns=SCORE_COLUMNS)

    def measure_contrast(
        self, model: str, near: Selection, far: Selection, controls: Predictions
    ) -> DistanceContrast | None:
        """Compare far predictions with nearer ones for the same rows."""
        metric, shuffled = self.study.metric, self.design.sources[-1]
        names = [source.name for source in self.design.sources]
        predictions = dict(zip(names, self._prepared[model, metric], strict=True))
        near_held, far_held = predictions[near.name], predictions[far.name]
        if near_held is None or far_held is None:
            return None
        reference, size_ratio = near_held, far.training_size / shuffled.training_sizes.mean()
        if control := controls.get(far.name, {}).get(model):
            reference = self.study.scorer.prepare_predictions(control, metric)
        # A row that is as far under shuffled folds says nothing about distance.
        min_distance = self.design.sources[names.index(far.name)].distances[far.entries].min()
        reference = self._select_rows(reference, shuffled.rows[shuffled.distances < min_distance])
        far_held = far_held.select_entries(far.entries)
        return DistanceContrast(
            model=model,
            near=near.label,
            near_score=self._scorer.score(near_held.select_entries(near.entries), metric),
            far=far.label,
            far_score=self._scorer.score(far_held, metric),
            loss=self._scorer.measure_gap(reference, far_held, metric),
            has_less_data=control is None and bool(size_ratio < 1 - SIZE_TOLERANCE),
        )

    def _select_bin(self, predictions: Sequence[HeldOut | None], index: int) -> HeldOut | None:
        """Concatenate the predictions in the bin `index`, with distinct split numbers."""
        parts, splits, offset = [], [], 0
        for source, codes, held in zip(self.design.sources, self._codes, predictions, strict=True):
            if held is not None and len(entries := np.flatnonzero(codes == index)):
                parts.append(held.select_entries(entries))
                splits.append(parts[-1].split + offset)
                offset += len(source.splits)
        if not parts:
            return None
        effects = None
        if all(part.is_conditioned for part in parts):
            means = [part.effects.predicted for part in parts if part.effects]
            effects = HeldOutEffects(np.concatenate(means), [])
        rows = np.concatenate([part.row for part in parts])
        predicted = np.concatenate([part.predicted for part in parts])
        return HeldOut(rows, np.concatenate(splits), predicted, effects)

    def _select_rows(self, held: HeldOut | None, rows: IndexArray) -> HeldOut:
        assert held is not None
        is_selected = np.bincount(rows, minlength=len(self.study.y)) > 0
        return held.select_entries(is_selected[held.row])
