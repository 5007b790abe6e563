"""The map of predictions for new rows, beside that of their applicability."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cv_schemes.errors import InputError
from workbench.prediction.classes import PROBABILITY_PREFIX
from workbench.report.figures import CREATOR, draw_chart, render_chart
from workbench.results.base import Chart
from workbench.results.maps import draw_map

FILE_FORMATS = ("png", "svg", "pdf")
# Symmetric about 1, the edge of the area of applicability.
DISSIMILARITY_LIMITS = (0.0, 2.0)


def map_predictions(predictions: pd.DataFrame) -> Figure:
    """Map the predictions, and how unlike the training rows each new row is.

    Parameters
    ----------
    predictions : DataFrame
        The result of `predict` for rows with coordinates, or some of its rows.

    Returns
    -------
    Figure
    """
    return draw_chart(_build_chart(predictions))


def save_prediction_map(predictions: pd.DataFrame, path: Path) -> None:
    """Write the map of `predictions` to `path`, which may replace only an earlier map."""
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in FILE_FORMATS:
        raise InputError(f"--map is '{path}'. Give a name that ends in .png, .svg or .pdf.")
    if path.exists() and not (path.is_file() and CREATOR.encode() in path.read_bytes()):
        raise InputError(f"'{path}' exists and is no map of predictions. Give --map a new file.")
    content = render_chart(_build_chart(predictions), (file_format,))[file_format]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _build_chart(predictions: pd.DataFrame) -> Chart:
    if "map" not in predictions.attrs:
        raise InputError(
            "These predictions have no coordinates to map. Give the new rows as a GIS file, or "
            "with the columns that the study named in --coords."
        )
    caption = "Predictions, and the dissimilarity of the new rows from the training rows."
    return Chart(caption, partial(_draw_predictions, predictions), (10.0, 4.4))


def _draw_predictions(predictions: pd.DataFrame, figure: Figure) -> None:
    settings = predictions.attrs["map"]
    names, geographic = settings["columns"], settings["geographic"]
    x, y = (predictions[name].to_numpy(dtype=float) for name in names)
    draw = partial(draw_map, x=x, y=y, names=names, geographic=geographic)
    left, right = figure.subplots(1, 2)
    column, label = "predicted", settings["outcome"]
    if by_class := [name for name in predictions if name.startswith(PROBABILITY_PREFIX)]:
        column = max(by_class, key=lambda name: predictions[name].sum())
        label = f"probability of {column.removeprefix(PROBABILITY_PREFIX)}"
    draw(left, values=predictions[column].to_numpy(), label=label)
    left.set_title(f"Predicted {label}")
    # An unseen level has an infinite dissimilarity.
    dissimilarity = np.minimum(predictions["dissimilarity"].to_numpy(), 2 * DISSIMILARITY_LIMITS[1])
    label = "dissimilarity (above 1: unlike)"
    draw(right, values=dissimilarity, label=label, centre=1, limits=DISSIMILARITY_LIMITS)
    is_unlike = predictions["unlike_training"].dropna()
    right.set_title(f"{is_unlike.sum():,} of {len(is_unlike):,} rows are unlike the training rows")
