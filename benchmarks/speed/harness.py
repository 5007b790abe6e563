"""The standard workload, a timer and an R runner, shared by the speed benchmarks."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

FEATURES = [f"x{i}" for i in range(20)]


@dataclass(frozen=True)
class Comparison:
    """One job, timed for us and for a peer. Errors are held-out; NaN means not measured."""

    job: str
    peer: str
    target: float
    seconds: float
    peer_seconds: float
    error: float = np.nan
    peer_error: float = np.nan
    gigabytes: float = np.nan
    max_gigabytes: float = np.nan


def simulate_workload(rows: int, family: str = "gaussian", seed: int = 0) -> pd.DataFrame:
    """Outcome `y`, 20 correlated features, and crossed factors `group` and `site`."""
    rng = np.random.default_rng(seed)
    x = 0.55 * rng.normal(size=(rows, 1)) + 0.83 * rng.normal(size=(rows, len(FEATURES)))
    groups, sites = min(2000, rows // 10), min(300, rows // 30)
    group, site = rng.integers(groups, size=rows), rng.integers(sites, size=rows)
    signal = (
        np.sin(1.5 * x[:, 0])
        + 0.4 * x[:, 1] ** 2
        + np.tanh(2 * x[:, 2])
        + np.maximum(0, x[:, 3] - 0.5)
        - 0.8 * np.maximum(0, -x[:, 4])
        + 0.5 * x[:, 5] * x[:, 6]
        + 0.4 * x[:, 7] * np.maximum(0, x[:, 8])
        + x[:, 9:14] @ [0.4, -0.3, 0.2, -0.2, 0.1]
        + rng.normal(0, 0.5, groups)[group]
        + rng.normal(0, 0.3, sites)[site]
    )
    if family == "gaussian":
        y = signal + rng.normal(size=rows)
    elif family == "binomial":
        y = rng.binomial(1, expit(signal - 0.7))
    else:
        y = rng.poisson(np.exp(0.3 * signal))
    return pd.DataFrame(x, columns=FEATURES).assign(group=group, site=site, y=y)


def time_call(job: Callable[[], Any]) -> tuple[float, Any]:
    """Wall-clock seconds of one call, and what it returned."""
    start = time.perf_counter()
    value = job()
    return time.perf_counter() - start, value


def run_r(script: str, data: pd.DataFrame) -> dict[str, Any] | None:
    """Run `script` with the frame `d` defined, and return its list `result`. None without R."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(Path(directory, "d.csv"), index=False)
        Path(directory, "job.R").write_text(
            f'd <- read.csv("d.csv")\n{script}\n'
            'jsonlite::write_json(result, "result.json", auto_unbox = TRUE, digits = NA)\n'
        )
        subprocess.run(["Rscript", "job.R"], cwd=directory, check=True)
        return json.loads(Path(directory, "result.json").read_text())
