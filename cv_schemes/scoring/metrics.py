"""The metrics by name. To add one, subclass `Metric` and list it in `METRICS`."""

import numpy as np

from cv_schemes.families import Family
from cv_schemes.scoring import losses
from cv_schemes.scoring.base import Metric, PooledMetric, ScoredRows
from cv_schemes.scoring.calibration import Bias, CalibrationSlope
from cv_schemes.scoring.held_out import HeldOut, HeldOutEffects
from cv_schemes.scoring.ranking import Accuracy, AveragePrecision, WithinFoldAuc
from cv_schemes.typing import FloatArray

__all__ = ["METRICS", "METRIC_LABELS", "HeldOut", "HeldOutEffects", "compute_pooled_metric"]

BIAS = Bias("bias", "bias")
CALIBRATION_SLOPE = CalibrationSlope("calibration_slope", "calibration slope")
# Reported beside a family's own metrics, wherever they apply.
SUPPLEMENTARY_METRICS = (
    BIAS,
    losses.RelativeError("mape", "MAPE"),
    CALIBRATION_SLOPE,
    AveragePrecision("average_precision", "average precision"),
)
METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        losses.ExplainedDeviance("r2", "R²"),
        losses.ExplainedDeviance("d2", "deviance explained"),
        losses.WithinDeviance("within_r2", "within R²"),
        losses.WithinDeviance("within_d2", "within deviance explained"),
        losses.RootSquaredError("rmse", "RMSE"),
        losses.AbsoluteError("mae", "MAE"),
        losses.LossMetric("deviance", "mean deviance"),
        losses.LogLoss("log_loss", "log loss"),
        losses.SquaredError("brier", "Brier score"),
        losses.RankedProbabilityScore("rps", "ranked probability score"),
        Accuracy("accuracy", "accuracy"),
        WithinFoldAuc("auc", "AUC"),
        *SUPPLEMENTARY_METRICS,
    )
}
CUSTOM_LOSS = losses.CustomLoss("loss", "mean loss")
METRIC_LABELS = {metric.name: metric.label for metric in (*METRICS.values(), CUSTOM_LOSS)}


def compute_pooled_metric(
    held: HeldOut, metric: Metric, family: Family, y: FloatArray, weights: FloatArray
) -> PooledMetric:
    """Pool a metric over the rows with positive weight.

    Parameters
    ----------
    held : HeldOut
        For a within metric, the result of `HeldOut.condition_on_new_levels`.
    metric : Metric
    family : Family
    y, weights : array, one per row
        The weights sum to 1.

    Returns
    -------
    PooledMetric
    """
    is_scored = weights[held.row] > 0
    scored = held if is_scored.all() else held.select_entries(is_scored)
    rows = ScoredRows(scored, family, y, weights)
    if not is_scored.any():
        return rows.make_undefined("No row was tested.")
    if not np.isfinite(scored.predicted).all():
        return rows.make_undefined("Some predictions are missing or infinite.")
    return metric.pool(rows)
