"""A real Dask scheduler and two worker processes, on loopback."""

import os
import signal
import socket

import numpy as np
import pytest

import workbench as wb
from cv_schemes import GroupFolds

distributed = pytest.importorskip("distributed")


def make_study(table, **options):
    return wb.Study(table, "score ~ income + age", [GroupFolds("school")], folds=10, **options)


@pytest.fixture
def cluster():
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as started:
        yield started


def test_a_cluster_gives_the_local_numbers_even_if_a_worker_dies(pupils, cluster):
    models = ["hypothesis", "benchmark", "refit"]
    local = make_study(pupils).evaluate(models)
    study = make_study(pupils, scheduler=cluster.scheduler_address)
    first_evaluation = study.evaluate(["hypothesis"])
    workers_to_kill = [cluster.workers[0].pid]

    def kill_after_the_first_fold(seconds):
        if workers_to_kill:
            os.kill(workers_to_kill.pop(), signal.SIGKILL)

    study.executor.eta_estimator.record_task = kill_after_the_first_fold
    remote = first_evaluation | study.evaluate(models[1:])
    tables_sent = [key for key in cluster.scheduler.tasks if str(key).startswith("loads")]
    study.executor.close()
    assert not workers_to_kill
    assert len(tables_sent) == 1
    for name in models:
        assert np.array_equal(remote[name].held_out.predicted, local[name].held_out.predicted)


def test_candidates_and_inner_folds_become_tasks_when_workers_are_idle(pupils, cluster):
    study = make_study(pupils, scheduler=cluster.scheduler_address)
    with distributed.Client(cluster) as client, distributed.get_task_stream(client) as stream:
        remote = study.fit("benchmark")
    study.executor.close()
    # One task for the fit, then one per candidate, and one per inner fold of most of those.
    assert len(stream.data) > 3 * len(remote.weights_)
    assert len({task["worker"] for task in stream.data}) == 2
    local = make_study(pupils).fit("benchmark")
    assert remote.weights_ == local.weights_
    assert np.array_equal(remote.predict(study.X), local.predict(study.X))


def test_a_run_finishes_after_every_worker_with_the_table_dies(pupils, cluster):
    study = make_study(pupils, scheduler=cluster.scheduler_address)
    study.evaluate(["hypothesis"])
    cluster.scheduler.loop.add_callback(cluster.scheduler.extensions["amm"].run_once)
    for worker in cluster.workers.values():
        os.kill(worker.pid, signal.SIGKILL)
    remote = study.evaluate(["gam"])["gam"]
    study.executor.close()
    local = make_study(pupils).evaluate(["gam"])["gam"]
    assert np.array_equal(remote.held_out.predicted, local.held_out.predicted)


def test_fits_of_workers_with_other_code_are_not_cached(pupils, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.execution.cluster.compute_code_version", lambda: os.getpid())
    with pytest.warns(wb.WorkbenchWarning, match="other versions"):
        study = make_study(pupils, scheduler=cluster.scheduler_address, cache=tmp_path)
    assert study.evaluate(["hypothesis"])["hypothesis"].held_out is not None
    study.executor.close()
    assert not list(tmp_path.rglob("*.pkl"))

    monkeypatch.setattr(
        "workbench.execution.cluster.compute_code_version", lambda: __import__("absent")
    )
    with pytest.raises(wb.InputError, match="Install honest-workbench on every worker"):
        make_study(pupils, scheduler=cluster.scheduler_address)


def test_an_unreachable_scheduler_is_a_clear_error(pupils, monkeypatch):
    monkeypatch.setattr("workbench.execution.cluster.CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(wb.InputError, match="No Dask scheduler answers"):
            make_study(pupils, scheduler=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}")
