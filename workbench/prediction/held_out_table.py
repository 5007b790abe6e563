"""The table of out-of-fold predictions that results save as predictions.csv."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cv_schemes.scoring import HeldOut
from workbench.prediction.classes import build_prediction_columns
from workbench.study import Study


def build_prediction_table(study: Study, held: Mapping[tuple[str, str], HeldOut]) -> pd.DataFrame:
    """Stack out-of-fold predictions in the format of predictions.csv.

    Parameters
    ----------
    study : Study
    held : dict of HeldOut
        By the names of the scheme and of the model.

    Returns
    -------
    DataFrame
    """
    parts = list(held.values())
    source = np.repeat(np.arange(len(parts)), [len(part.row) for part in parts])
    rows = np.concatenate([part.row for part in parts])
    predicted = np.concatenate([part.predicted for part in parts])
    return pd.DataFrame(
        {
            "row": study.rows[rows],
            "scheme": pd.Categorical([scheme for scheme, _ in held])[source],
            "split": np.concatenate([part.split for part in parts]),
            "model": pd.Categorical([model for _, model in held])[source],
            **build_prediction_columns(study.y[rows], predicted, study.classes),
        }
    )
