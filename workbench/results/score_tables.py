"""Tables of scores and paired gains, as several steps report them."""

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from cv_schemes.links import MIN_MEAN
from cv_schemes.scoring import Estimate, HeldOut, Scorer

SCORE_COLUMNS = ["scheme", "model", "metric", "estimate", "low", "high"]
UNDEFINED = Estimate(np.nan, np.nan, np.nan)


def build_score_table(
    scorer: Scorer, scheme: str, held: dict[str, HeldOut]
) -> tuple[pd.DataFrame, list[str]]:
    """Score every model in every metric of `scorer`, less the undefined supplementary ones.

    Parameters
    ----------
    scorer : Scorer
    scheme : str
    held : dict of str to HeldOut
        Predictions by model name.

    Returns
    -------
    table : DataFrame
        With `SCORE_COLUMNS`.
    notes : list of str
    """
    scores = {
        (name, metric): score
        for name, predictions in held.items()
        for metric, score in zip(
            scorer.metrics, scorer.score_metrics(predictions, scorer.metrics), strict=True
        )
    }
    rows = [
        (scheme, name, metric, score.estimate, score.low, score.high)
        for (name, metric), score in scores.items()
        if metric in scorer.main_metrics or not np.isnan(score.estimate)
    ]
    notes = [
        s.note for (_, metric), s in scores.items() if s.note and metric in scorer.main_metrics
    ]
    for name, predictions in held.items():
        if count := _count_impossible_outcomes(scorer, predictions):
            notes.append(
                f"In {scheme} folds, {name} rules out the observed outcome in {count:,} of its "
                f"{len(predictions.row):,} predictions, with a probability or mean of 0 or less. "
                f"The deviance would be infinite, so those count as {MIN_MEAN:g}, which makes "
                "scores from it partly arbitrary. Calibrate the model, or use another metric."
            )
    return pd.DataFrame(rows, columns=SCORE_COLUMNS), notes


def _count_impossible_outcomes(scorer: Scorer, held: HeldOut) -> int:
    """Count the predictions at or beyond a bound of the mean whose outcome is off that bound."""
    family, y, predicted = get_family(scorer.family), scorer.y[held.row], held.predicted
    if family.is_multiclass:
        return int(np.sum(predicted[np.arange(len(y)), y.astype(np.intp)] <= 0))
    low, high = family.mean_bounds
    return int(np.sum((predicted <= low) & (y > low) | (predicted >= high) & (y < high)))


def is_refit_rejected(gain: float) -> bool:
    """Return whether the initial formula is preferred to a refit with this held-out `gain`.

    Examples
    --------
    >>> [is_refit_rejected(gain) for gain in (-0.1, 0.0, 0.1, np.nan)]
    [True, True, False, False]
    """
    return bool(gain <= 0)


def compute_paired_gain(scorer: Scorer, held: HeldOut | None, baseline: HeldOut | None) -> Estimate:
    """Compute a model's paired gain over a baseline in the headline metric.

    Parameters
    ----------
    scorer : Scorer
    held, baseline : HeldOut or None

    Returns
    -------
    Estimate
        Positive if `held` is better. NaN if either is None, or if they are the same object.
    """
    if held is None or baseline is None or baseline is held:
        return UNDEFINED
    return scorer.gain(held, baseline, scorer.metrics[0])
