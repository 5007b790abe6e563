"""The upper limit of the deviance explained allows for the fitted mean or class shares."""

import numpy as np
import pandas as pd
import pytest

from cv_schemes import GroupFolds
from cv_schemes.families import get_family
from cv_schemes.scoring import HeldOut, Scorer
from cv_schemes.scoring.training_variance import FoldErrors, compute_null_optimism


@pytest.mark.parametrize("group_size", [1, 5])
def test_the_interval_of_the_true_shares_covers_0(group_size):
    class_count, unit_count = 20, 200
    rng, row_count = np.random.default_rng(0), unit_count * group_size
    y = np.repeat(rng.integers(class_count, size=unit_count), group_size)
    X = pd.DataFrame({"group": np.arange(row_count) // group_size})
    predicted = np.full((row_count, class_count), 1 / class_count)
    held = HeldOut(np.arange(row_count), X["group"].to_numpy() % 5, predicted)
    score = Scorer(X, y, None, "multinomial", [GroupFolds("group")]).score(held, "d2")
    # Each fitted share lowers the units' total null deviance by 1, on average.
    bias = (class_count - 1) / (2 * unit_count * np.log(class_count))
    assert score.estimate < 0 < score.high
    assert (score.high - score.estimate) - (score.estimate - score.low) == pytest.approx(
        bias, rel=0.1
    )


def test_the_optimism_of_a_fitted_mean_is_one_over_the_number_of_rows():
    """The null deviance is about `row_count` dispersions, and the fitted mean removes one."""
    row_count = 200
    y = np.random.default_rng(0).gamma(50, size=row_count)
    rows = np.arange(row_count)
    units = Scorer(pd.DataFrame(index=rows), y, None, "gamma").units
    held = HeldOut(rows, rows % 5, np.full(row_count, 50.0))
    errors = FoldErrors.from_held_out(held, y, np.full(row_count, 1 / row_count), units)
    optimism = compute_null_optimism(errors, get_family("gamma"))
    assert optimism == pytest.approx(1 / row_count, rel=0.05)
