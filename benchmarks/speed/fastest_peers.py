"""Mixed models and a GAM beside the fastest of several peers, in CPU seconds on one thread."""

import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.base import clone

from benchmarks.speed.harness import FEATURES, Comparison, simulate_workload
from cv_schemes import GroupFolds
from model_zoo import GAM, Mixed
from model_zoo.base import Model
from model_zoo.threads import limit_threads

type FitPredict = Callable[[pd.DataFrame, pd.DataFrame], np.ndarray]

COLUMNS = FEATURES[:12]
MIXED_JOBS = [
    ("Random intercept", "gaussian", ["group"], 4),
    ("Random intercept", "binomial", ["group"], 4),
    ("Crossed intercepts", "gaussian", ["group", "site"], 5),
]


def build_mixed_formula(factors: list[str]) -> str:
    return f"y ~ {' + '.join([*COLUMNS, *(f'(1 | {name})' for name in factors)])}"


def predict_ours(model: Model, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    return clone(model).fit(train).predict(test)


def predict_gpboost(
    family: str, factors: list[str], train: pd.DataFrame, test: pd.DataFrame
) -> np.ndarray:
    import gpboost

    likelihood = {"gaussian": "gaussian", "binomial": "bernoulli_logit"}[family]
    X, X_test = (np.c_[np.ones(len(part)), part[COLUMNS]] for part in (train, test))
    model = gpboost.GPModel(
        group_data=train[factors].to_numpy(), likelihood=likelihood, num_parallel_threads=1
    )
    model.fit(train["y"].to_numpy(float), X)
    return model.predict(group_data_pred=test[factors].to_numpy(), X_pred=X_test)["mu"]


def predict_mixedlm(
    family: str, factors: list[str], train: pd.DataFrame, test: pd.DataFrame
) -> np.ndarray:
    import mixedlm

    formula = build_mixed_formula(factors)
    if family == "gaussian":
        return mixedlm.lmer(formula, train).predict(test, allow_new_levels=True)
    fit = mixedlm.glmer(formula, train, mixedlm.families.Binomial())
    return fit.predict(test, type="response", allow_new_levels=True)


def predict_mgcv_rust(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    from mgcv_rust import Gam

    return Gam(COLUMNS, discrete=True).fit(train[COLUMNS], train["y"]).predict(test[COLUMNS])


def time_folds(fit_predict: FitPredict, table: pd.DataFrame) -> tuple[float, float]:
    """CPU seconds and held-out RMSE in five grouped folds. A small fit first does the imports."""
    splits, predicted = list(GroupFolds("group").split(table)), np.zeros(len(table))
    with warnings.catch_warnings(action="ignore"):
        fit_predict(table.iloc[:1000], table.iloc[:10])
        with limit_threads():
            start = time.process_time()
            for train, test in splits:
                predicted[test] = fit_predict(table.iloc[train], table.iloc[test])
            seconds = time.process_time() - start
    return seconds, float(np.sqrt(np.mean((table["y"] - predicted) ** 2)))


def compare_with_fastest(
    job: str, target: float, model: Model, peers: dict[str, FitPredict], table: pd.DataFrame
) -> Comparison:
    """`peers` is keyed by module name. One that is not installed is skipped."""
    seconds, error = time_folds(partial(predict_ours, model), table)
    results = {name: time_folds(peer, table) for name, peer in peers.items() if find_spec(name)}
    if not results:
        return Comparison(job, f"{', '.join(peers)}: skipped", target, seconds, np.nan, error)
    fastest, *others = sorted(results, key=results.__getitem__)
    label = fastest + "".join(f" ({name}: {results[name][0]:.3g})" for name in others)
    return Comparison(job, label, target, seconds, results[fastest][0], error, results[fastest][1])


def run_comparisons(rows: int = 50_000) -> list[Comparison]:
    """Each job on the first 12 features."""
    os.environ["RAYON_NUM_THREADS"] = "1"
    comparisons = []
    for job, family, factors, target in MIXED_JOBS:
        model = Mixed(build_mixed_formula(factors), family=family)
        peers: dict[str, FitPredict] = {
            "gpboost": partial(predict_gpboost, family, factors),
            "mixedlm": partial(predict_mixedlm, family, factors),
        }
        table, job = simulate_workload(rows, family), f"{job}, {family}, 12 features"
        comparisons.append(compare_with_fastest(job, target, model, peers, table))
    gam = GAM(f"y ~ {' + '.join(f's({name})' for name in COLUMNS)}")
    job, peers = "GAM, gaussian, 12 features", {"mgcv_rust": predict_mgcv_rust}
    return [*comparisons, compare_with_fastest(job, 8, gam, peers, simulate_workload(rows))]
