"""The ratio of two models' scores, with an interval."""

import numpy as np

from cv_schemes.scoring.held_out import HeldOut
from cv_schemes.scoring.scorer import Estimate, Scorer


def compute_score_ratio(scorer: Scorer, held: HeldOut, reference: HeldOut) -> Estimate:
    """Compute the fraction of the deviance explained by `reference` that `held` explains.

    The ratio is 1 plus the paired difference over the reference's score. Its interval is the
    range of that over both terms' intervals, which allows for any correlation between them: a
    reference that scores low by chance leaves a larger difference.

    Parameters
    ----------
    scorer : Scorer
    held, reference : HeldOut
        Predictions for the same rows.

    Returns
    -------
    Estimate
        NaN if the reference's score is not positive, or its interval includes 0.
    """
    total = scorer.score(reference, scorer.default_metric)
    if not total.estimate > 0 or total.low <= 0:
        return Estimate(np.nan, np.nan, np.nan, "The reference may explain nothing.")
    lead = scorer.difference(held, reference, scorer.default_metric)
    corners = 1 + np.divide.outer([lead.low, lead.high], [total.low, total.high])
    ratio = 1 + lead.estimate / total.estimate
    return Estimate(ratio, float(corners.min()), float(corners.max()), lead.note)
