"""Pooled scores of out-of-fold predictions, with intervals that follow the dependence."""

from cv_schemes.scoring.base import Metric
from cv_schemes.scoring.held_out import HeldOut
from cv_schemes.scoring.metrics import METRIC_LABELS
from cv_schemes.scoring.scorer import Estimate, Scorer
from cv_schemes.scoring.variance import ClusterVarianceEstimator

__all__ = ["METRIC_LABELS", "ClusterVarianceEstimator", "Estimate", "HeldOut", "Metric", "Scorer"]
