"""Figures for the diagnostics and the covariance optimism."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cv_schemes.diagnostics import Variogram
from cv_schemes.typing import FloatArray, IndexArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_autocorrelation(figure: Figure, table: pd.DataFrame) -> None:
    """Draw a bar for each lag.

    Parameters
    ----------
    figure : Figure
    table : DataFrame
        ``lag``, in periods, and ``correlation``.
    """
    axes = figure.subplots()
    axes.bar(table["lag"], table["correlation"], color="C0")
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="Periods apart", ylabel="Correlation of residuals")


def draw_variogram(figure: Figure, variogram: Variogram) -> None:
    """Draw the binned semivariances and the fitted curve.

    Parameters
    ----------
    figure : Figure
    variogram : Variogram
    """
    axes, table = figure.subplots(), variogram.table
    distance = np.linspace(0, table["distance"].max(), 200)
    axes.plot(table["distance"], table["semivariance"], "o", color="C0", label="Residuals")
    axes.plot(distance, variogram.predict(distance), color="C1", label="Exponential fit")
    axes.set(xlabel="Distance (km for longitude and latitude)", ylabel="Semivariance")
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False, loc="lower right")


def draw_group_means(figure: Figure, residuals: FloatArray, groups: IndexArray) -> None:
    """Draw the sorted group means of the residuals, and of the shuffled residuals.

    Parameters
    ----------
    figure : Figure
    residuals : ndarray of float
    groups : ndarray of int
        Each row's dense group code.
    """
    axes, sizes = figure.subplots(), np.bincount(groups)
    shuffled = np.random.default_rng(0).permutation(residuals)
    sample = np.unique(np.linspace(0, len(sizes) - 1, 300).astype(int))
    for values, label in ((residuals, "Observed"), (shuffled, "If rows were independent")):
        means = np.sort(np.bincount(groups, values) / sizes)
        axes.plot(sample + 1, means[sample], ".", label=label)
    axes.set(xlabel="Groups, in order of their mean", ylabel="Mean residual")
    axes.legend(frameon=False, loc="upper left")


def draw_residuals(
    figure: Figure, predicted: FloatArray, residuals: FloatArray, label: str
) -> None:
    """Draw up to 2,000 residuals against their predictions.

    Parameters
    ----------
    figure : Figure
    predicted, residuals : ndarray of float
    label : str
        The name of `predicted`.
    """
    axes = figure.subplots()
    sample = np.random.default_rng(0).permutation(len(residuals))[:2_000]
    axes.plot(predicted[sample], residuals[sample], ".", markersize=3, alpha=0.5, rasterized=True)
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.set(xlabel=label, ylabel="Residual")


def draw_corrections(figure: Figure, errors: pd.DataFrame) -> None:
    """Draw each scheme's and model's error, before and after the correction.

    Parameters
    ----------
    figure : Figure
    errors : DataFrame
        See `CovarianceOptimism.errors`.
    """
    axes, height = figure.subplots(), np.arange(len(errors))
    axes.hlines(height, errors["cv_error"], errors["corrected"], color="grey")
    axes.plot(errors["cv_error"], height, "o", label="Cross-validated")
    axes.plot(errors["corrected"], height, "d", label="Corrected")
    axes.set_yticks(height, errors["model"] + ", " + errors["scheme"] + " folds")
    axes.set(xlabel="Mean squared error", ylim=(len(errors) - 0.5, -0.5))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
