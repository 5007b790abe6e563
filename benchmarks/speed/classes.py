"""Ordinal and multinomial regression, in CPU seconds on one thread. The error is the log loss."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from threadpoolctl import threadpool_limits

from benchmarks.speed.harness import FEATURES, Comparison, run_r, simulate_workload
from model_zoo import Linear

CLASS_COUNT, FOLD_COUNT, TARGET_RATIO = 5, 5, 2
FORMULA = f"y ~ {' + '.join(FEATURES)}"
R_LOOP = """
d$y <- factor(d$y)
p <- matrix(0, nrow(d), nlevels(d$y))
times <- system.time(for (k in unique(d$fold)) {{
  p[d$fold == k, ] <- predict({fit}, d[d$fold == k, ], type = "probs")
}})
own <- p[cbind(seq_len(nrow(d)), as.integer(d$y))]
result <- list(seconds = times[["user.self"]] + times[["sys.self"]], loss = -mean(log(own)))
"""
R_FITS = {
    "ordinal": f"MASS::polr({FORMULA}, d[d$fold != k, ])",
    "multinomial": f"nnet::multinom({FORMULA}, d[d$fold != k, ], trace = FALSE)",
}

type Predict = Callable[[pd.DataFrame, pd.DataFrame], Any]


def simulate_classes(rows: int, family: str) -> pd.DataFrame:
    """The standard workload with a `fold` column, and an outcome of five classes."""
    table = simulate_workload(rows)
    if family == "ordinal":
        y = pd.qcut(table["y"], CLASS_COUNT, labels=False)
    else:
        rng = np.random.default_rng(1)
        utilities = table[FEATURES].to_numpy() @ rng.normal(0, 0.3, (len(FEATURES), CLASS_COUNT))
        y = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)
    return table.assign(y=y, fold=table["group"] % FOLD_COUNT)


def time_folds(predict: Predict, table: pd.DataFrame) -> tuple[float, float]:
    """The CPU seconds and the log loss of `predict(train, test)` over the folds of `table`."""
    probabilities, seconds = np.zeros((len(table), CLASS_COUNT)), 0.0
    with threadpool_limits(1):
        predict(table[:1000], table[:10])  # Imports are not timed.
        for fold in range(FOLD_COUNT):
            is_test = table["fold"] == fold
            train, test = table[~is_test], table[is_test]
            start = time.process_time()
            probabilities[is_test] = predict(train, test)
            seconds += time.process_time() - start
    return seconds, -np.log(probabilities[np.arange(len(table)), table["y"]]).mean()


def predict_ours(family: str, train: pd.DataFrame, test: pd.DataFrame) -> Any:
    return Linear(FORMULA, family=family).fit(train).predict_proba(test)


def predict_sklearn(solver: str, train: pd.DataFrame, test: pd.DataFrame) -> Any:
    model = LogisticRegression(alpha=0, solver=solver).fit(train[FEATURES], train["y"])
    return model.predict_proba(test[FEATURES])


def predict_mnlogit(train: pd.DataFrame, test: pd.DataFrame) -> Any:
    fit = MNLogit(train["y"], train[FEATURES].assign(intercept=1.0)).fit(disp=False)
    return fit.predict(test[FEATURES].assign(intercept=1.0))


def predict_ordered_model(train: pd.DataFrame, test: pd.DataFrame) -> Any:
    model = OrderedModel(train["y"], train[FEATURES], distr="logit")
    return model.fit(method="lbfgs", disp=False, skip_hessian=True).predict(test[FEATURES])


PYTHON_PEERS: dict[str, dict[str, Predict]] = {
    "ordinal": {"statsmodels OrderedModel": predict_ordered_model},
    "multinomial": {
        "statsmodels MNLogit": predict_mnlogit,
        **{
            f"scikit-learn {solver}": partial(predict_sklearn, solver)
            for solver in ("lbfgs", "newton-cholesky", "newton-cg")
        },
    },
}


def run_comparisons(rows: int = 50_000) -> list[Comparison]:
    """Five grouped folds for each family and peer."""
    comparisons = []
    for family, r_fit in R_FITS.items():
        # BLAS threads busy-wait after a product, which would count as the first fit's CPU time.
        with threadpool_limits(1):
            table = simulate_classes(rows, family)
        seconds, loss = time_folds(partial(predict_ours, family), table)
        peers = {name: time_folds(peer, table) for name, peer in PYTHON_PEERS[family].items()}
        if result := run_r(R_LOOP.format(fit=r_fit), table):
            peers[r_fit.partition("(")[0]] = result["seconds"], result["loss"]
        job = f"{family.capitalize()} regression"
        comparisons += [
            Comparison(job, name, TARGET_RATIO, seconds, peer_seconds, loss, peer_loss)
            for name, (peer_seconds, peer_loss) in peers.items()
        ]
    return comparisons
