import os
from pathlib import Path

import pytest

# Test processes already fill the cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


@pytest.fixture(scope="session")
def data_directory():
    directory = os.environ.get("WORKBENCH_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("set WORKBENCH_DATA to the directory that holds the public data sets")
    return Path(directory).resolve()


def require_sibling_directory(data_directory, name):
    directory = data_directory.parent / name
    if not directory.is_dir():
        pytest.skip(f"there is no {name}/ directory beside WORKBENCH_DATA")
    return directory


@pytest.fixture(scope="session")
def reference_directory(data_directory):
    return require_sibling_directory(data_directory, "reference")


@pytest.fixture(scope="session")
def faults_directory(data_directory):
    return require_sibling_directory(data_directory, "faults")


@pytest.fixture(scope="session")
def corpus_directory(data_directory):
    return require_sibling_directory(data_directory, "corpus")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session", autouse=True)
def no_worker_processes():
    """Keep tasks in the test process, where patches apply. test_workers.py starts workers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("workbench.execution.workers.MAX_WORKER_COUNT", 0)
        yield


@pytest.fixture(scope="session")
def make_pupils():
    """Pupils in schools, with a curved effect of income and a shared effect per school."""
    import numpy as np
    import pandas as pd

    def make(schools=30, size=10, seed=0):
        rng = np.random.default_rng(seed)
        school = np.repeat(np.arange(schools), size)
        rows = len(school)
        table = pd.DataFrame(
            {
                "school": [f"s{number:03}" for number in school],
                "income": rng.lognormal(0, 1.2, rows).round(4),
                "age": rng.uniform(6, 16, rows).round(2),
                "sex": rng.choice(["f", "m"], rows),
                "weight": rng.uniform(0.5, 2, rows).round(2),
            }
        )
        signal = np.log(table["income"]) + 0.2 * table["age"] + rng.normal(0, 0.4, schools)[school]
        return table.assign(
            score=(signal + rng.normal(0, 0.5, rows)).round(4),
            passed=(signal + rng.logistic(size=rows) > 2.2).astype(int),
            visits=rng.poisson(np.exp(0.4 * signal)),
        )

    return make


@pytest.fixture
def pupils(make_pupils):
    return make_pupils()
