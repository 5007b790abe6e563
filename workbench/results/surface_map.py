"""The fitted surface of each `s(lon, lat)` in the user's formula, and its map."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from cv_schemes.splitters.geometry import Locations, compute_nearest_distances
from cv_schemes.typing import FloatArray
from model_zoo.formula.blocks import TermBlock
from model_zoo.formula.factors import is_spatial
from model_zoo.formula.levels import Levels
from model_zoo.formula.spatial import SpatialSmooth
from workbench.results.base import Chart
from workbench.results.maps import draw_map
from workbench.study import Study

POINTS_PER_SIDE = 150
MAX_MAP_COUNT = 6


@dataclass(frozen=True)
class Surface:
    """One fitted surface, at the points of a grid that are near the study's rows.

    Attributes
    ----------
    term : str
        The term's text, with the level if it has `by=`.
    names : list of str
        The coordinates; the longitude first, if `geographic`.
    x, y, effect : ndarray
        Each point's coordinates, and the surface there on the scale of the link.
    label : str
        What `effect` measures.
    """

    term: str
    names: list[str]
    geographic: bool
    x: FloatArray
    y: FloatArray
    effect: FloatArray
    label: str


def compute_surfaces(study: Study) -> list[Surface]:
    """Evaluate the spatial smooths of the user's formula, fitted to all rows.

    Parameters
    ----------
    study : Study

    Returns
    -------
    list of Surface
        Empty, without any fit, if the formula has none.
    """
    if study.model is not None or not any(map(is_spatial, study.formula.factors)):
        return []
    model = study.fit("hypothesis")
    design = model.design_
    return [
        surface
        for block in design.blocks
        if is_spatial(block.parts[0].factor) and block.width
        for surface in _evaluate_block(study, block, model.coef_[design.slices[block.term.text]])
    ]


def tabulate_surfaces(surfaces: Sequence[Surface]) -> dict[str, pd.DataFrame | str]:
    """Return the file surfaces.csv with `term, x, y, effect`, or nothing if `surfaces` is empty."""
    tables = [
        pd.DataFrame({"term": s.term, "x": s.x, "y": s.y, "effect": s.effect}) for s in surfaces
    ]
    return {"surfaces.csv": pd.concat(tables, ignore_index=True)} if tables else {}


def build_surface_maps(surfaces: Sequence[Surface]) -> dict[str, Chart]:
    """Return a chart for each of the first `MAX_MAP_COUNT` of `surfaces`."""
    return {
        f"surface_{number}" if number > 1 else "surface": Chart(
            f"The surface {surface.term}, fitted to all rows with the other terms held fixed. It "
            "averages 0 over the rows, and is drawn only near them.",
            partial(_draw_surface, surface),
            (7.0, 4.2),
        )
        for number, surface in enumerate(surfaces[:MAX_MAP_COUNT], 1)
    }


def _evaluate_block(study: Study, block: TermBlock, coef: FloatArray) -> Iterator[Surface]:
    part, *by = block.parts
    smooth = part.coding
    assert isinstance(smooth, SpatialSmooth)
    locations = smooth.read_locations(*part.factor.evaluate_numbers(study.X))
    x, y = _build_grid(locations, smooth.processes[-1].length_scale)
    first, second = (y, x) if smooth.is_swapped else (x, y)
    names = smooth.names[::-1] if smooth.is_swapped else smooth.names
    if not smooth.geographic:  # The axes are in the formula's order.
        x, y, names = first, second, smooth.names
    scale = get_family(study.family).link_function.scale_description
    label = f"effect on {study.outcome}" + f", {scale}" * bool(scale)
    terms = [block.term.text]
    if by and isinstance(by[0].coding, Levels):
        terms = [f"{terms[0]} in {level}" for level in by[0].coding.labels[by[0].dropped :]]
    elif by:
        label = f"change in the slope of {by[0].factor}"
    for term, level_coef in zip(terms, coef.reshape(len(terms), -1), strict=True):
        effect = smooth.evaluate_surface(first, second, level_coef)
        yield Surface(term, names, smooth.geographic, x, y, effect, label)


def _build_grid(locations: Locations, max_distance: float) -> tuple[FloatArray, FloatArray]:
    """Return the points of a grid over `locations` that are within `max_distance` of one."""
    x, y = locations.x, locations.y
    if locations.geographic and np.ptp(x % 360) < np.ptp(x) / 2:  # contiguous at the date line
        x = x % 360
    axes = (np.unique(np.linspace(v.min(), v.max(), POINTS_PER_SIDE)) for v in (x, y))
    x, y = (values.ravel() for values in np.meshgrid(*axes))
    points = Locations(x, y, locations.geographic).points
    is_near = np.isfinite(compute_nearest_distances(points, locations.sites, max_distance))
    return x[is_near], y[is_near]


def _draw_surface(surface: Surface, figure: Any) -> None:
    draw_map(
        figure.subplots(),
        surface.x,
        surface.y,
        surface.effect,
        names=surface.names,
        geographic=surface.geographic,
        label=surface.label,
        centre=0,
    )
