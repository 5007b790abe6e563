"""Scores on the holdout units, which no other step reads."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.scoring import METRIC_LABELS, HeldOut, Scorer
from cv_schemes.scoring.metrics import HeldOutEffects
from cv_schemes.scoring.within import find_new_levels
from cv_schemes.setting_names import format_setting
from model_zoo.cross_validation import Fold, predict_mean
from model_zoo.linear.formula_effects import build_effects_model, encode_absorbed
from model_zoo.preprocessing.imputation import compute_imputation_values, fill_missing
from model_zoo.stacking.library import name_estimators
from workbench.prediction.classes import build_prediction_columns
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.results.formatting import format_estimate
from workbench.results.interval_plot import draw_scores
from workbench.results.score_notes import DominantUnit, describe_metric_scale, find_dominant_unit
from workbench.results.score_tables import (
    build_score_table,
    compute_paired_gain,
)
from workbench.study import Study
from workbench.study.models import Models, build_estimators


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HoldoutScores(Result):
    """Scores on the holdout rows.

    Attributes
    ----------
    scores : DataFrame
        Every metric of every model.
    gains : DataFrame
        Each model's paired gain over the user's formula.
    predictions : DataFrame
        One line per holdout row and model, as in predictions.csv.
    dominant_unit : DominantUnit or None
        A declared group that makes over half of the error of the user's formula.
    """

    title: ClassVar[str] = "Scores on the sealed units"

    scores: pd.DataFrame
    gains: pd.DataFrame
    predictions: pd.DataFrame
    dominant_unit: DominantUnit | None = None

    def answers(self) -> list[str]:
        metric, decimals = self.study.metric, self.study.scorer.decimals
        headline = self.scores[self.scores["metric"] == metric].itertuples()
        listed = "; ".join(f"{row.model} {format_estimate(row, decimals)}" for row in headline)
        row_count = self.predictions["row"].nunique()
        label = METRIC_LABELS[metric]
        parts = [
            f"{label[0].upper()}{label[1:]} on {row_count:,} sealed rows: {listed}.",
            self.dominant_unit.describe(f"{self.study.subject}'s") if self.dominant_unit else "",
            describe_metric_scale(self.study),
        ]
        return [
            " ".join(filter(None, parts)),
            "They are open now: a formula chosen after this look is no longer tested by them.",
        ]

    def build_json_fields(self) -> dict[str, Any]:
        return {"scores": self.scores, "holdout_gains": self.gains}

    def tables(self) -> dict[str, Table]:
        return {
            "holdout": Table("Scores on the sealed rows, with 95% intervals.", self.scores),
            "holdout_gains": Table(
                f"Paired gains over {self.study.subject} on those rows.", self.gains
            ),
        }

    def build_charts(self) -> dict[str, Chart]:
        scores = self.scores[self.scores["metric"] == self.study.metric]
        questions, label = {"holdout": self.study.get_question()}, METRIC_LABELS[self.study.metric]
        draw = partial(draw_scores, scores=scores, questions=questions, label=label)
        return {"holdout": Chart("Scores on the sealed rows, with 95% intervals.", draw, (7, 2.4))}

    def build_files(self) -> dict[str, pd.DataFrame | str]:
        return {"predictions.csv": self.predictions}

    def describe_methods(self) -> list[MethodDescription]:
        row_count = self.study.dropped["sealed by holdout"]
        text = (
            f"Whole units with {row_count:,} rows were sealed off before any analysis. Models "
            f"were fitted to {len(self.study.y):,} other rows, and scored on the sealed ones."
        )
        return [MethodDescription(text)]


def open_holdout(study: Study, models: Models | None = None) -> HoldoutScores:
    """Fit models to the study's rows, and score them on its holdout rows.

    Parameters
    ----------
    study : Study
        Built with `holdout`.
    models : list or dict, optional
        By default the study's `models`, else the refit and the benchmark.

    Returns
    -------
    HoldoutScores
    """
    if (holdout := study.dataset.holdout) is None:
        setting = format_setting("holdout", 0.2)
        raise InputError(f"This study sealed off no rows. Start it with {setting}.")
    incomplete = [name for name in holdout.X if holdout.X[name].hasnans]
    X = fill_missing(holdout.X, compute_imputation_values(study.X, incomplete, study.w))
    models = models or study.models or ["refit", "benchmark"]
    requested = {"hypothesis": "hypothesis"} | name_estimators(models)
    effects = _predict_effects(study, X) if study.formula.absorbed else None
    held = {
        name: replace(_predict_rows(study, model, X), effects=effects)
        for name, model in build_estimators(study, requested, study.scheme).items()
    }
    scorer = Scorer(
        X,
        holdout.y,
        holdout.w,
        study.scorer.family,
        study.dependence,
        effects is not None,
        study.requested_metric,
    )
    scores, notes = build_score_table(scorer, "holdout", held)
    gains, predictions = [], []
    common = {"row": holdout.rows, "scheme": "holdout", "split": 0}
    for name, part in held.items():
        gain = compute_paired_gain(scorer, part, held["hypothesis"])
        gains.append((name, gain.estimate, gain.low, gain.high))
        columns = build_prediction_columns(holdout.y, part.predicted, holdout.classes)
        predictions.append({"model": name, **columns})
    return HoldoutScores(
        study=study,
        scores=scores,
        gains=pd.DataFrame(gains[1:], columns=["model", "gain", "low", "high"]),
        predictions=pd.concat(pd.DataFrame(common | columns) for columns in predictions),
        dominant_unit=find_dominant_unit(scorer, held["hypothesis"]),
        warnings=tuple(dict.fromkeys(notes)),
    )


def _predict_rows(study: Study, model: Any, X: pd.DataFrame) -> HeldOut:
    fitted, fold, indices = study.fit(model), Fold(study.X, study.y, study.w, X), np.arange(len(X))
    splits = [(indices[:0], indices)]
    return HeldOut.gather(splits, [predict_mean(fitted, X)], [fold.predict_conditional(fitted)])


def _predict_effects(study: Study, X: pd.DataFrame) -> HeldOutEffects:
    """Return the reference of the within score for the holdout rows `X`."""
    held = _predict_rows(study, build_effects_model(study.formula, study.family), X)
    factors = encode_absorbed(study.formula, pd.concat([study.X, X]))
    split = np.arange(len(study.X)), len(study.X) + held.row
    return HeldOutEffects.from_held_out(held, find_new_levels(factors, [split]))
