"""Independent parts of one fit, which an executor with idle workers may run in parallel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

type SubtaskMapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

_mapper: ContextVar[SubtaskMapper | None] = ContextVar("subtask_mapper", default=None)


@contextmanager
def use_subtask_mapper(mapper: SubtaskMapper) -> Iterator[None]:
    """Send the calls of `map_subtasks` inside the `with` block to `mapper`.

    Parameters
    ----------
    mapper : callable
        Has the signature of `map_subtasks`.
    """
    token = _mapper.set(mapper)
    try:
        yield
    finally:
        _mapper.reset(token)


def map_subtasks[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function` of each of `items`; by default they are computed one after the other.

    Parameters
    ----------
    function : callable
        Free of side effects, since it may run in another process.
    items : sequence
        Its arguments.

    Returns
    -------
    list
        The results, in the order of `items`.
    """
    mapper = _mapper.get()
    return mapper(function, items) if mapper and len(items) > 1 else list(map(function, items))
