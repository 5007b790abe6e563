import os
import signal
import time

import pytest
from sklearn.dummy import DummyRegressor

import workbench as wb
from cv_schemes import GroupFolds
from workbench.execution import executor, workers


@pytest.fixture(scope="module")
def pool():
    """A pool whose one worker is ready."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "MAX_WORKER_COUNT", 1)
        pool = workers.WorkerPool()
        assert pool.start_workers(8)
    deadline = time.monotonic() + 120
    while pool.call(os.getpid) == os.getpid():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return pool


@pytest.fixture
def remote_calls(pool, monkeypatch):
    """Studies use `pool`, and the list gains an item for each task that it runs."""
    calls, call = [], pool.call
    monkeypatch.setattr(executor, "get_worker_pool", lambda: pool)
    monkeypatch.setattr(pool, "call", lambda *arguments: calls.append(1) or call(*arguments))
    return calls


def test_a_run_gives_the_same_numbers_in_worker_processes(remote_calls, pupils):
    def run_study(jobs):
        formula, dependence = "score ~ income + age + sex", [GroupFolds("school")]
        return wb.run(wb.Study(pupils, formula, dependence, focus="age", folds=3, jobs=jobs))

    expected = run_study(1)
    assert not remote_calls
    actual = run_study(2)
    assert remote_calls
    assert actual.scores.equals(expected.scores)
    assert actual.answers() == expected.answers()


def test_a_third_party_estimator_stays_in_this_process(remote_calls, pupils):
    study = wb.Study(pupils, "score ~ age", jobs=2)
    assert study.evaluate({"mean": DummyRegressor()})["mean"].held_out is not None
    assert not remote_calls


def test_an_error_is_raised_in_the_caller_and_both_processes_stay_in_use(pool):
    for _ in range(2):
        with pytest.raises(ValueError, match="invalid literal"):
            pool.call(int, "a")
    assert len({pool.call(os.getpid) for _ in range(2)}) == 2


def test_the_task_of_a_killed_worker_runs_elsewhere(pool):
    [worker_id] = {pool.call(os.getpid) for _ in range(2)} - {os.getpid()}
    os.kill(worker_id, signal.SIGTERM)
    assert {pool.call(os.getpid) for _ in range(3)} == {os.getpid()}
