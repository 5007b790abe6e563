"""Scores of labelled subsets of held-out predictions: the `breakdowns` of results.json."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.scoring import HeldOut, Scorer

BREAKDOWN_COLUMNS = ["by", "level", "model", "metric", "estimate", "low", "high", "rows"]
# More splits than this hold too few rows each, as in leave-one-out.
MAX_SPLIT_COUNT = 50


def build_breakdown(
    scorer: Scorer,
    by: str,
    labels: Any,
    held: Mapping[str, HeldOut],
    metrics: Sequence[str] = (),
) -> pd.DataFrame:
    """Score each model on each labelled subset of its predictions.

    Parameters
    ----------
    scorer : Scorer
    by : str
        What the labels are: "split", "distance" or a column's name.
    labels : array or Categorical
        One per entry of each `HeldOut`, so that a row tested twice may have two. Levels are
        sorted, or in a Categorical's order. Entries with a missing label are left out.
    held : dict of str to HeldOut
        Predictions by model name, all with the same `row` and `split`.
    metrics : list of str, optional
        By default the headline metric. R² is taken against the subset's own mean.

    Returns
    -------
    DataFrame
        With `BREAKDOWN_COLUMNS`. `rows` counts the subset's distinct rows.
    """
    prepared = {
        (model, metric): scorer.prepare_predictions(predictions, metric)
        for model, predictions in held.items()
        for metric in metrics or [scorer.headline.name]
    }
    if not prepared:
        return pd.DataFrame(columns=BREAKDOWN_COLUMNS)
    records, entry_rows = [], next(iter(held.values())).row
    codes, levels = pd.factorize(pd.Series(labels), sort=True)
    order = np.argsort(codes, kind="stable")
    subsets = np.split(order, np.searchsorted(codes[order], np.arange(len(levels))))[1:]
    for level, entries in zip(levels.tolist(), subsets, strict=True):
        row, rows = pd.factorize(entry_rows[entries])
        subset_scorer = scorer.select_rows(rows)
        for (model, metric), predictions in prepared.items():
            subset = replace(predictions.select_entries(entries), row=row)
            score = subset_scorer.score(subset, metric)
            estimate = score.estimate, score.low, score.high
            records.append((by, level, model, metric, *estimate, len(rows)))
    return pd.DataFrame(records, columns=BREAKDOWN_COLUMNS).astype({"level": object})


def concatenate_breakdowns(tables: Iterable[pd.DataFrame | None]) -> pd.DataFrame:
    """Concatenate `tables`, and keep the first row of each level, model and metric."""
    parts = [table for table in tables if table is not None and len(table)]
    if not parts:
        return pd.DataFrame(columns=BREAKDOWN_COLUMNS)
    return pd.concat(parts).drop_duplicates(BREAKDOWN_COLUMNS[:4], ignore_index=True)
