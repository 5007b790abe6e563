"""Rounding a smooth's variable into narrow bins, so that its basis is evaluated once per bin."""

import numpy as np
import pandas as pd

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Design
from model_zoo.formula.bases import Smooth
from model_zoo.formula.spatial import SpatialSmooth
from model_zoo.linalg.column_blocks import BinnedColumns
from model_zoo.linalg.matrix import AbsorbingMatrix, ModelMatrix
from model_zoo.linear.groups import Groups

BINNING_MIN_ROWS = 5_000
BIN_COUNT = 600
MIN_BINS_BETWEEN_KNOTS = 12
CELLS_PER_LENGTH_SCALE = 10


def build_binned_matrix(design: Design, X: pd.DataFrame) -> ModelMatrix:
    """Evaluate `design` on `X`, binning each `s()` if `X` has at least `BINNING_MIN_ROWS` rows.

    A bin is represented by the mean of its values, so lines and rounded variables stay exact.

    Parameters
    ----------
    design : Design
    X : DataFrame

    Returns
    -------
    ModelMatrix
        With the absorbed factors of the design's formula.
    """
    binned = {}
    for block in design.blocks if len(X) >= BINNING_MIN_ROWS else ():
        part, *others = block.parts
        if isinstance(part.coding, Smooth) and len(part.coding.margins) == 1 and not others:
            margin = part.coding.margins[0]
            x = margin.scale_input(part.factor.evaluate_numbers(X)[0])
            codes = _assign_bins(x, np.array(margin.knots))
            counts = np.bincount(codes)
            means = np.bincount(codes, x - x[0]) / np.maximum(counts, 1) + x[0]
            table = margin.evaluate_basis(means)[:, 1:].T.copy()
            binned[block.term.text] = BinnedColumns(codes, table)
        elif isinstance(part.coding, SpatialSmooth) and block.width and not others:
            points = part.coding.read_locations(*part.factor.evaluate_numbers(X)).points
            binned[block.term.text] = _bin_locations(part.coding, points)
    factors = [Groups.from_columns(X, names)[1] for names in design.formula.absorbed]
    matrix = ModelMatrix.from_design(design, X, binned, absorb=not factors)
    return AbsorbingMatrix.from_matrix(matrix, factors) if factors else matrix


def _bin_locations(smooth: SpatialSmooth, points: FloatArray) -> BinnedColumns:
    """Evaluate `smooth` at the mean of the Cartesian `points` in each cell of a fine grid."""
    cell_size = min(process.length_scale for process in smooth.processes) / CELLS_PER_LENGTH_SCALE
    codes = np.zeros(len(points), dtype=np.intp)
    for axis in points.T:
        cells, distinct = pd.factorize(np.floor(axis / cell_size))
        codes = pd.factorize(codes * len(distinct) + cells)[0]
    totals = np.column_stack([np.bincount(codes, axis) for axis in points.T])
    return BinnedColumns(codes, smooth.evaluate_basis(totals / np.bincount(codes)[:, None]).T)


def _assign_bins(x: FloatArray, knots: FloatArray) -> IndexArray:
    width = np.ptp(knots) / BIN_COUNT
    if np.diff(knots).min() >= MIN_BINS_BETWEEN_KNOTS * width:
        return ((x - knots[0]) / width).astype(np.intp)
    # For a skewed variable, equal widths are too coarse near the mode, and quantiles in the tail.
    ordered = np.sort(x)
    steps = np.linspace(0, len(knots) - 1, BIN_COUNT)
    knot_grid = np.interp(steps, np.arange(len(knots)), knots)
    return np.searchsorted(np.union1d(ordered[:: len(x) // BIN_COUNT], knot_grid), x)
