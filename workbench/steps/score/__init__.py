"""The `score` step: predictions made elsewhere, on a study's exported folds."""

from workbench.steps.score.step import score_predictions

__all__ = ["score_predictions"]
