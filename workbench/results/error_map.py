"""The map of a model's held-out errors."""

from functools import partial
from typing import Any

import numpy as np

from cv_schemes.families import get_family
from cv_schemes.scoring import HeldOut
from workbench.reading import as_number
from workbench.results.base import Chart
from workbench.results.maps import draw_map
from workbench.study import Study
from workbench.study.locations import find_locations


def build_error_map(study: Study, held: HeldOut, subject: str) -> dict[str, Chart]:
    """Return the chart `error_map`, or nothing if the rows have no coordinates.

    Parameters
    ----------
    study : Study
    held : HeldOut
        A model's predictions in the primary scheme.
    subject : str
        The model's name in the caption, such as "your formula".

    Returns
    -------
    dict of str to Chart
    """
    located = find_locations(study.input_table, study.X, study.dependence)
    if located is None:
        return {}
    caption = f"Held-out errors of {subject} in {study.outcome_label}, averaged by location."
    if not get_family(study.family).is_multiclass:
        caption += " It predicts too little in red areas, and too much in blue ones."
    return {"error_map": Chart(caption, partial(_draw_errors, study, held, *located), (7.0, 3.6))}


def _draw_errors(
    study: Study, held: HeldOut, names: list[str], geographic: bool, figure: Any
) -> None:
    table = study.X if {*names} <= {*study.X} else study.table
    x, y = (as_number(table, name).to_numpy(dtype=float)[held.row] for name in names)
    observed = study.y[held.row]
    draw = partial(draw_map, figure.subplots(), x, y, names=names, geographic=geographic)
    if get_family(study.family).is_multiclass:
        probability = held.predicted[np.arange(len(observed)), observed.astype(int)]
        draw(1 - probability, label="probability of the wrong classes")
    else:
        draw(observed - held.predicted, label="observed minus predicted", centre=0)
