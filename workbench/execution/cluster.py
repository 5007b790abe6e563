"""Tasks on a Dask cluster."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from cv_schemes.errors import InputError, WorkbenchWarning
from model_zoo.subtasks import use_subtask_mapper
from model_zoo.threads import limit_threads
from workbench.execution.keys import compute_code_version

CONNECT_TIMEOUT_SECONDS = 4


class Cluster:
    """A connection to the Dask scheduler at `address`. Shared data goes to each worker once."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError(
                "--scheduler needs Dask. Install it with: pip install distributed"
            ) from error
        try:
            self._client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address!r}. Check the address, "
                "or leave out --scheduler to run on this machine."
            ) from error
        try:
            self._client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError as error:
            self._client.close()
            raise InputError(
                f"The Dask scheduler at {address!r} has no workers. Start one with: "
                f"dask worker {address}"
            ) from error
        self.thread_count = sum(self._client.nthreads().values())
        self.has_same_code = self._check_code_version(address)
        self._shared_futures: dict[int, tuple[Any, Any]] = {}

    def close(self) -> None:
        """Disconnect from the scheduler."""
        self._client.close()

    def _check_code_version(self, address: str) -> bool:
        try:
            worker_versions = set(self._client.run(compute_code_version).values())
        except ImportError as error:
            self._client.close()
            raise InputError(
                f"A worker of {address!r} cannot run the fits: {error}. "
                "Install honest-workbench on every worker."
            ) from error
        if worker_versions != {compute_code_version()}:
            message = (
                "The cluster's workers have other versions of the code than this machine, so "
                "numbers may differ from a local run, and fits are not kept for a rerun."
            )
            warnings.warn(message, WorkbenchWarning, stacklevel=2)
        return worker_versions == {compute_code_version()}

    def map_unordered(
        self, task: Callable[..., Any], calls: Sequence[tuple[Any, ...]], shared: Any
    ) -> Iterator[Any]:
        """Yield ``task(shared, *call)`` for each of `calls`, in order of completion.

        If the cluster has more threads than there are calls, their subtasks are spread over it too.
        """
        from distributed import as_completed
        from distributed.protocol.pickle import dumps

        if shared is not None and id(shared) not in self._shared_futures:
            # The scheduler retains a task's arguments, so it can rerun this task if every worker
            # with the result dies. Scattered data cannot be recovered.
            future = self._client.submit(pickle.loads, dumps(shared), pure=False)
            # The object is kept beside its future, so that its id is never reused.
            self._shared_futures[id(shared)] = shared, future
        remote = None if shared is None else self._shared_futures[id(shared)][1]
        if self.thread_count > len(calls):
            task = partial(_call_with_subtasks, task)
        futures = [
            self._client.submit(task, remote, *call, pure=False, priority=-order)
            for order, call in enumerate(calls)
        ]
        try:
            for future in as_completed(futures, loop=self._client.loop):
                yield future.result()
        finally:
            self._client.cancel(futures)


def _call_with_subtasks(function: Callable[..., Any], *arguments: Any) -> Any:
    with use_subtask_mapper(_submit_subtasks), limit_threads():
        return function(*arguments)


def _submit_subtasks(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Run `function` of each item as a task. This task frees its worker's thread meanwhile."""
    from distributed import worker_client

    with worker_client() as client:
        task = partial(_call_with_subtasks, function)
        return client.gather([client.submit(task, item, pure=False) for item in items])
