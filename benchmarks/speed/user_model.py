"""`compare_schemes` of a user's estimator, against scikit-learn's fits on the same folds."""

from typing import Any
from unittest.mock import patch

import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import cross_validate
from threadpoolctl import threadpool_limits

import workbench as wb
from benchmarks.speed.harness import FEATURES, Comparison, simulate_workload, time_call
from cv_schemes import GroupFolds, SpatialFolds, TimeFolds
from cv_schemes.encoding import INPUT_ROW_COLUMN
from model_zoo.stacking.user_model import UserModel

MAX_COST_RATIO = 1.2
JOBS = {
    "LightGBM, groups": (LGBMRegressor(n_jobs=1, verbose=-1), GroupFolds("group")),
    "LightGBM, time": (LGBMRegressor(n_jobs=1, verbose=-1), TimeFolds("site")),
    "Histogram boosting, space": (
        HistGradientBoostingRegressor(early_stopping=False),
        SpatialFolds(("x0", "x1")),
    ),
}


def run_comparisons(rows: int = 50_000) -> list[Comparison]:
    """Time the study and the step on one core. The peer fits the estimator as often as it did.

    Under time folds those are the schemes' splits and the size-matched control's. The naive
    forecast's fits count as overhead.
    """
    table = simulate_workload(rows)
    return [_compare(job, table, *arguments) for job, arguments in JOBS.items()]


def _spy_on(cls: type, name: str) -> Any:
    return patch.object(cls, name, autospec=True, side_effect=getattr(cls, name))


def _compare(job: str, table: pd.DataFrame, model: Any, splitter: Any) -> Comparison:
    def audit_model() -> Any:
        options = {"outcome": "y", "model": model, "features": FEATURES, "jobs": 1}
        return wb.compare_schemes(wb.Study(table, dependence=[splitter], **options)).study

    with _spy_on(UserModel, "fit") as fit, _spy_on(UserModel, "predict") as predict:
        seconds, study = time_call(audit_model)
    splits = [
        tuple(call.args[1][INPUT_ROW_COLUMN].to_numpy() for call in calls)
        for calls in zip(fit.call_args_list, predict.call_args_list, strict=True)
    ]
    with threadpool_limits(1):
        peer_seconds, _ = time_call(
            lambda: cross_validate(model, table[FEATURES], table["y"], cv=splits)
        )
    scheme_count = sum(len(study.get_splits(name)) for name in study.schemes)
    label = f"{job}: {len(splits)} fits, {scheme_count} of them the schemes'"
    return Comparison(label, "cross_validate", round(1 / MAX_COST_RATIO, 2), seconds, peer_seconds)
