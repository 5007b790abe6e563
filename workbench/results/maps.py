"""Maps of values at coordinates, whose size and cost do not grow with the row count."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cv_schemes.typing import FloatArray

MAX_MARKER_COUNT = 2000
MAX_CELLS_PER_SIDE = 200
# The colour scale omits this fraction at each end, so that outliers do not flatten it.
TAIL_FRACTION = 0.02
MIN_LONGITUDE_SCALE = 0.2
# A narrower region, such as a transect, is padded to fill the axes.
MAX_ELONGATION = 4


def draw_map(
    axes: Any,
    x: FloatArray,
    y: FloatArray,
    values: FloatArray,
    *,
    names: Sequence[str],
    geographic: bool,
    label: str,
    centre: float | None = None,
    limits: tuple[float, float] | None = None,
) -> None:
    """Draw the mean of `values` at each location, with a colour bar.

    Up to `MAX_MARKER_COUNT` locations are markers. More are averaged in the cells of an image,
    which a regular grid of locations fills without gaps.

    Parameters
    ----------
    axes : matplotlib Axes
    x, y : ndarray of float
        The coordinates. Equal distances on the ground get equal lengths in the figure.
    values : ndarray of float
        One per location. Those that are not finite are left blank.
    names : pair of str
        The labels of the axes.
    geographic : bool
        Whether `x` and `y` are longitude and latitude in degrees.
    label : str
        The label of the colour bar.
    centre : float, optional
        The neutral value of a diverging colour scale, such as 0 for errors.
    limits : (float, float), optional
        The ends of the colour scale. By default, the central 96% of the drawn values.
    """
    is_finite = np.isfinite(x) & np.isfinite(y) & np.isfinite(values)
    x, y, values = x[is_finite], y[is_finite], values[is_finite]
    axes.set(xlabel=names[0], ylabel=names[1])
    if not len(values):
        return
    aspect = 1.0
    if geographic:
        x = x % 360 if np.ptp(x % 360) < np.ptp(x) / 2 else x  # contiguous at the date line
        aspect = 1 / max(np.cos(np.radians((y.min() + y.max()) / 2)), MIN_LONGITUDE_SCALE)
    sites, site = np.unique(x + 1j * y, return_inverse=True)
    if len(sites) <= MAX_MARKER_COUNT:
        means = np.bincount(site, values) / np.bincount(site)
        size = np.clip(8000 / len(sites), 7, 45)
        artist = axes.scatter(sites.real, sites.imag, size, means, linewidths=0, rasterized=True)
    else:
        side_count = min(1.5 * np.sqrt(len(sites)), MAX_CELLS_PER_SIDE)
        cell_size = max(np.ptp(x), aspect * np.ptp(y)) / side_count
        column, x_limits = _bin_coordinate(x, cell_size)
        row, y_limits = _bin_coordinate(y, cell_size / aspect)
        shape = row.max() + 1, column.max() + 1
        cell = np.ravel_multi_index((row, column), shape)
        counts, totals = (np.bincount(cell, w, np.prod(shape)) for w in (None, values))
        means = (totals / np.where(counts, counts, np.nan)).reshape(shape)
        extent = (*x_limits, *y_limits)
        artist = axes.imshow(means, origin="lower", extent=extent, interpolation="none")
    low, high = limits or np.nanquantile(means, [TAIL_FRACTION, 1 - TAIL_FRACTION])
    if centre is not None:
        radius = max(centre - low, high - centre)
        low, high = centre - radius, centre + radius
    artist.set(cmap="viridis" if centre is None else "coolwarm", clim=(low, high))
    width, height = axes.dataLim.width, aspect * axes.dataLim.height
    is_narrow = max(width, height) >= MAX_ELONGATION * min(width, height)
    axes.set_aspect(aspect, adjustable="datalim" if is_narrow else "box")
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.locator_params(nbins=4)
    is_clipped = int(np.nanmin(means) < low) + 2 * int(np.nanmax(means) > high)
    extend = ("neither", "min", "max", "both")[is_clipped]
    bar_axes = axes.inset_axes((1.03, 0, 0.04, 1))
    axes.figure.colorbar(artist, cax=bar_axes, label=label, extend=extend)


def _bin_coordinate(values: FloatArray, min_width: float) -> tuple[Any, tuple[float, float]]:
    """Return each value's cell index, and the outer edges. A grid's cells span whole steps."""
    steps = np.diff(np.unique(values))
    step = np.median(steps) if len(steps) else min_width
    is_small_grid = len(steps) and np.ptp(values) < step * MAX_CELLS_PER_SIDE
    width = step if is_small_grid else step * np.ceil(min_width / step)
    start = values.min() - step / 2
    index = ((values - start) // width).astype(int)
    return index, (start, start + width * (index.max() + 1))
