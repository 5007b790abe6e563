"""The ladder: each change of the refit, with its meaning, gain and stability."""

from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.scoring import HeldOut
from model_zoo.formula import quote_name
from model_zoo.registry import model_for
from workbench.search import Refit
from workbench.search.search import Change
from workbench.search.shapes import REPLACING_KINDS, get_term_columns
from workbench.steps.refit.sentences import ChangeDescriber
from workbench.study import Study


def build_ladder(
    study: Study, model: Refit, baseline: HeldOut, fold_details: list[dict[str, Any]]
) -> pd.DataFrame:
    """Return one row per change, with the score of the formula up to it, held fixed in the folds.

    Parameters
    ----------
    model : Refit
        The search on all rows.
    baseline : HeldOut
        The predictions of the user's formula.
    fold_details : list of dict
        The `details_` of the search in each outer fold.
    """
    changes = model.changes_
    rungs = {
        f"rung {index}": model_for(
            model.build_formula(change.revision).rhs,
            family=study.model_family,
            cv=study.scheme,
            classes=study.dataset.class_codes,
        )
        for index, change in enumerate(changes, 1)
    }
    evaluations = study.evaluate(rungs, splits=study.get_splits()).values() if rungs else []
    metric = study.metric
    scores = [
        np.nan if held is None else study.scorer.score(held, metric).estimate
        for held in [baseline, *(evaluation.held_out for evaluation in evaluations)]
    ]
    describer = ChangeDescriber(study, model)
    return pd.DataFrame(
        {
            "term": pd.Series([change.text for change in changes], dtype=str),
            "kind": pd.Series([change.kind for change in changes], dtype=str),
            "meaning": list(map(describer.describe_change, changes)),
            "columns": [_list_columns(study, change) for change in changes],
            "replaces": list(map(_find_replaced_term, changes)),
            "coefficients": [change.coefficient_count for change in changes],
            "gain": np.diff(study.scorer.headline.compute_merit(np.array(scores))),
            "score": scores[1:],
            "stability": [
                pd.Series([change.signature in fold["signatures"] for fold in fold_details]).mean()
                for change in changes
            ],
            "evidence": [change.evidence for change in changes],
        }
    )


def _list_columns(study: Study, change: Change) -> list[str]:
    if change.kind == "bounds":
        return [name for name in study.variables if name in change.revision.bounded]
    if change.kind == "group":
        return study.formula.from_terms([change.text]).random[0].group
    return list(get_term_columns(change.term))


def _find_replaced_term(change: Change) -> str | None:
    is_replacement = len(change.term) == 1 and change.term[0].kind in ("base", *REPLACING_KINDS)
    return quote_name(change.term[0].column) if is_replacement else None
