"""Coverage of the 95% interval for the share of a user's model's fit that the refit recovers.

The true share is the ratio of the two R², each from its mean held-out error over all draws.
Run `python -m benchmarks.share_recovered_coverage [DRAWS]`.
"""

import sys

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

from cv_schemes import GroupFolds
from cv_schemes.scoring.ratio import compute_score_ratio
from workbench import Study

ROW_COUNT, GROUP_SIZE = 600, 10
# The noise's standard deviation, and the most terms that the refit may add.
DESIGNS = {"strong signal, one term": (0.5, 1), "weak signal": (1.5, 12)}


def simulate_study(design: str, seed: int) -> Study:
    """Simulate grouped rows with a curve and a product that the linear formula misses."""
    noise_scale, max_terms = DESIGNS[design]
    rng, group = np.random.default_rng(seed), np.arange(ROW_COUNT) // GROUP_SIZE
    a, b, noise = rng.normal(size=(3, ROW_COUNT))
    c, effect = rng.normal(size=(2, group.max() + 1))[:, group]
    y = a + 2 * np.abs(b) + 0.7 * a * c + 0.5 * effect + noise_scale * noise
    table = pd.DataFrame({"y": y, "a": a, "b": b, "c": c, "group": group})
    model = LGBMRegressor(n_estimators=30, learning_rate=0.2, num_leaves=6, n_jobs=1, verbose=-1)
    dependence = [GroupFolds("group")]
    return Study(table, None, dependence, outcome="y", model=model, max_terms=max_terms, jobs=1)


def measure_coverage(design: str, draw_count: int) -> str:
    """Return the true share, and the coverage and median width of its intervals."""
    rows = []
    for seed in range(draw_count):
        study = simulate_study(design, seed)
        held = [item.held_out for item in study.evaluate(["refit", "hypothesis"]).values()]
        share = compute_score_ratio(study.scorer, *held)
        errors = [np.mean((study.y[item.row] - item.predicted) ** 2) for item in held]
        rows.append((share.low, share.high, *(study.y.var() - np.array(errors))))
    low, high, refit, model = np.transpose(rows)
    truth = refit.mean() / model.mean()
    coverage, width = np.mean((low <= truth) & (truth <= high)), np.nanmedian(high - low)
    return f"share {truth:.2f}, coverage {coverage:.0%}, median width {width:.2f}"


if __name__ == "__main__":
    for name in DESIGNS:
        print(
            f"{name}: {measure_coverage(name, int(sys.argv[1]) if sys.argv[1:] else 100)}",
            flush=True,
        )
