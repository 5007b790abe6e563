"""How much of the benchmark's lead comes from test rows beyond their fold's training range."""

from dataclasses import dataclass

import numpy as np

from cv_schemes.scoring import HeldOut
from model_zoo.formula import is_categorical
from workbench.study import Study

# Where more of the test rows lie outside, as when going forward in time, they are the question.
MAX_OUTSIDE_FRACTION = 0.05


@dataclass(frozen=True)
class Extrapolation:
    """How many test rows lie outside, and the benchmark's lead on all the others."""

    rows: int
    gap_without: float


def measure_extrapolation(study: Study, held: dict[str, HeldOut]) -> Extrapolation | None:
    """Return the benchmark's lead without the test rows outside their training range.

    Parameters
    ----------
    held : dict of str to HeldOut
        The predictions of "hypothesis" and, if it was scored, "benchmark".

    Returns
    -------
    Extrapolation or None
        None without a benchmark, or if no rows or over `MAX_OUTSIDE_FRACTION` lie outside.
    """
    if "benchmark" not in held:
        return None
    outside = np.zeros(len(study.X), dtype=bool)
    for name in study.variables:
        if not is_categorical(study.X[name]):
            x = study.X[name].to_numpy(dtype=float)
            for train, test in study.get_splits():
                outside[test] |= (x[test] < x[train].min()) | (x[test] > x[train].max())
    if not 0 < outside.sum() <= MAX_OUTSIDE_FRACTION * len(np.unique(held["hypothesis"].row)):
        return None
    inside = study.scorer.gain(
        held["benchmark"],
        held["hypothesis"],
        study.metric,
        np.flatnonzero(~outside),
    )
    return Extrapolation(int(outside.sum()), inside.estimate)
