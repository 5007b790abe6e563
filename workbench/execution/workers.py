"""Worker processes, for tasks that spend most of their time holding the interpreter lock.

A task runs in whichever process is idle, this one included. A worker counts as idle only once it
has imported the libraries, so no task waits for a worker to start.
"""

import gc
import operator
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from multiprocessing import current_process
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from threading import Thread
from typing import Any

import cloudpickle
from joblib import cpu_count
from joblib.externals.loky.backend import get_context

from cv_schemes.errors import InputError

# A worker takes about 250 MB, and few batches have more tasks than this.
MAX_WORKER_COUNT = 11
PRELOADED_MODULES = ("workbench.study", "workbench.search", "xgboost", "workbench.report.figures")


class WorkerPool:
    """Calls functions in this process and in workers, one call per process at a time."""

    def __init__(self) -> None:
        self._worker_count = 0
        self._idle_callers: SimpleQueue[Callable[..., Any]] = SimpleQueue()
        self._idle_callers.put(operator.call)

    def start_workers(self, jobs: int) -> bool:
        """Start workers until `jobs` processes exist, and return whether the pool has any."""
        # A daemon process may not have children.
        while self._worker_count < min(jobs - 1, MAX_WORKER_COUNT) and not current_process().daemon:
            connection, worker_end = Pipe()
            # Unlike multiprocessing's start methods, loky's does not run the user's script again.
            with worker_end:
                get_context("loky").Process(target=_serve, args=[worker_end], daemon=True).start()
            Thread(target=self._add_when_ready, args=[connection], daemon=True).start()
            self._worker_count += 1
        return self._worker_count > 0

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return ``function(*arguments)``, blocking until some process is idle."""
        caller = self._idle_callers.get()
        try:
            result = caller(function, *arguments)
        except _WorkerExitError:
            self._worker_count -= 1
            return self.call(function, *arguments)
        except BaseException:
            self._idle_callers.put(caller)
            raise
        self._idle_callers.put(caller)
        return result

    def _add_when_ready(self, connection: Connection) -> None:
        with suppress(EOFError, OSError):
            connection.recv_bytes()
            self._idle_callers.put(partial(_call_worker, connection))


class _WorkerExitError(Exception):
    """The worker ended before it answered."""


def count_jobs(jobs: int | None) -> int:
    """Return the number of cores that `jobs` asks for: all, if it is None or -1."""
    if jobs is None or jobs == -1:
        return cpu_count()
    if jobs < 1:
        raise InputError(f"jobs is {jobs}. Give 1 or more, or leave it out to use all cores.")
    return jobs


def get_worker_pool() -> WorkerPool:
    """Return this process's pool, which all studies share. A forked child gets its own."""
    return _create_pool(os.getpid())


@cache
def _create_pool(process_id: int) -> WorkerPool:
    return WorkerPool()


def _call_worker(connection: Connection, function: Callable[..., Any], *arguments: Any) -> Any:
    request = cloudpickle.dumps(partial(function, *arguments))
    try:
        connection.send_bytes(request)
        response = connection.recv_bytes()
    except (EOFError, OSError) as error:
        raise _WorkerExitError from error
    result, raised = pickle.loads(response)
    if raised:
        raise raised
    return result


def _serve(connection: Connection) -> None:
    """Answer calls until the parent closes `connection`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    gc.set_threshold(50_000)  # As in the command: the libraries' objects live to the end.
    for name in PRELOADED_MODULES:
        import_module(name)
    with suppress(EOFError, OSError):
        connection.send_bytes(b"")
        while request := connection.recv_bytes():
            try:
                response = cloudpickle.dumps((pickle.loads(request)(), None))
            except Exception as error:
                error.add_note(traceback.format_exc())
                response = cloudpickle.dumps((None, error))
            connection.send_bytes(response)
