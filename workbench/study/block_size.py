"""The side of spatial blocks, fixed once so that inner and outer folds use the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.diagnostics import estimate_correlation_range
from cv_schemes.splitters import Splitter
from cv_schemes.splitters.spatial import compute_default_blocks
from cv_schemes.typing import FloatArray
from model_zoo.registry import model_for
from workbench.study.dataset import Dataset


def resolve_block_sizes(
    splitters: Sequence[Splitter], dataset: Dataset
) -> tuple[list[Splitter], str | None]:
    """Set each unspecified `block_size` from the spatial correlation of residuals.

    Parameters
    ----------
    splitters : list of Splitter
    dataset : Dataset

    Returns
    -------
    splitters : list of Splitter
    note : str or None
        The report's sentence on how the size was chosen.
    """
    sized, note = list(splitters), None
    for index, splitter in enumerate(splitters):
        if splitter.needs_block_size:
            X, y, rhs = dataset.X, dataset.y, dataset.formula.remove_random_effects().rhs
            model = model_for(rhs, family=dataset.family, classes=dataset.class_codes).fit(
                X, y, dataset.w
            )
            residuals = model.family_.compute_residuals(y, model.predictor_.predict(X))
            sized[index], note = _choose_block_size(splitter, X, residuals)
    return sized, note


def _choose_block_size(
    cv: Any, X: pd.DataFrame, residuals: FloatArray
) -> tuple[Splitter, str | None]:
    """Return `cv` with blocks of twice the correlation range, and the report's sentence on it.

    At one range, most of a block would be correlated with its neighbours. The side shrinks until
    the folds are balanced and each holds a few blocks.
    """
    locations = cv.read_locations(X)
    size = compute_default_blocks(locations, cv.n_splits)[1]
    unit = "km" if locations.geographic else "coordinate units"
    correlation_range = estimate_correlation_range(cv.get_points(X), residuals)
    reason = "from the region's extent, as the residuals show no spatial correlation"
    if correlation_range:
        sides = (float(f"{2 * correlation_range * 0.8**step:.2g}") for step in range(30))
        balanced = (side for side in sides if _has_balanced_blocks(cv.replace(block_size=side), X))
        size = next(balanced, size)
        distance = f"{correlation_range:.3g} {unit}"
        reason = f"from the range of the residuals' spatial correlation ({distance})"
        if size < 1.9 * correlation_range:
            reason += ", capped so that enough blocks remain"
    if not cv.replace(block_size=size, n_repeats=1).count_min_training_rows(X):
        return cv, None  # `SchemeSet.split_rows` raises, naming the user's settings.
    return cv.replace(block_size=size), f"Spatial blocks have a side of {size:g} {unit}, {reason}."


def _has_balanced_blocks(cv: Splitter, X: pd.DataFrame) -> bool:
    sizes = np.bincount(cv.units(X))
    if len(sizes) < 4 * cv.n_splits or sizes.max() * cv.n_splits > 1.25 * len(X):
        return False
    return cv.replace(n_repeats=1).count_min_training_rows(X) >= 0.3 * len(X)
