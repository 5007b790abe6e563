"""Independent tasks on all cores or on a cluster, with the same numbers either way."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from joblib import Parallel, delayed

from model_zoo.threads import limit_threads
from workbench.execution.cluster import Cluster
from workbench.execution.progress import EtaEstimator, track_progress
from workbench.execution.workers import count_jobs, get_worker_pool


class TaskExecutor:
    """Runs tasks in parallel, each on one thread so that sums do not depend on `jobs`.

    Parameters
    ----------
    jobs : int or None
        The number of cores; None or -1 for all cores.
    scheduler : str or None
        The address of a Dask scheduler.
    progress : bool
        Whether to show progress on standard error.
    """

    def __init__(self, jobs: int | None, scheduler: str | None, progress: bool) -> None:
        self.jobs = count_jobs(jobs)
        self.progress = progress
        self._cluster = Cluster(scheduler) if scheduler else None
        worker_count = self._cluster.thread_count if self._cluster else self.jobs
        self.eta_estimator = EtaEstimator(worker_count)
        self.has_same_code = not self._cluster or self._cluster.has_same_code

    def close(self) -> None:
        """Disconnect from the cluster, if any, which frees the data on its workers."""
        if self._cluster:
            self._cluster.close()
            self._cluster = None

    def run_tasks(
        self,
        function: Callable[..., Any],
        items: Sequence[Any],
        label: str,
        on_result: Callable[[int, Any], None],
        shared: Any = None,
        kinds: Sequence[str] = (),
        use_processes: bool = False,
    ) -> None:
        """Call `function` for each item.

        Parameters
        ----------
        function : callable
            Takes an item, after `shared` if that is not None.
        items : list
        label : str
            The title of the progress bar.
        on_result : callable
            Takes the index and the result of each task as it finishes.
        shared : optional
            Data that is sent to each worker once.
        kinds : list of str
            The estimator class name of each fit in these tasks, for the time estimate.
        use_processes : bool
            Whether tasks may be copied to worker processes. Otherwise they run on threads.
        """
        if not items:
            return
        calls = [(function, index, item) for index, item in enumerate(items)]
        self.eta_estimator.start_phase(len(items), kinds)
        progress = track_progress(label, len(items), self.eta_estimator, self.progress)
        # Models record their warnings as notes. Both settings are shared by all threads, so they
        # are set here too, where a task that finishes early cannot reset them.
        with progress as advance, limit_threads(), warnings.catch_warnings(action="ignore"):
            if self._cluster:
                results = self._cluster.map_unordered(_run_task, calls, shared)
            else:
                run: Callable[..., Any] = _run_task
                workers, process_count = get_worker_pool(), min(self.jobs, len(items))
                if use_processes and process_count > 1 and workers.start_workers(process_count):
                    run = partial(workers.call, _run_task)
                pool = Parallel(self.jobs, prefer="threads", return_as="generator_unordered")
                results = pool(delayed(run)(shared, *call) for call in calls)
            for index, result, seconds in results:
                on_result(index, result)
                self.eta_estimator.record_task(seconds)
                advance()


def _run_task(
    shared: Any, function: Callable[..., Any], index: int, item: Any
) -> tuple[int, Any, float]:
    start = time.perf_counter()
    with limit_threads(), warnings.catch_warnings(action="ignore"):
        result = function(item) if shared is None else function(shared, item)
    return index, result, time.perf_counter() - start
