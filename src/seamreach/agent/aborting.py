"""How `run.abort()` reaches whatever the run is waiting for."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class Aborted(Exception):
    """The work was stopped by `abort()`."""


class AbortSignal:
    def __init__(self) -> None:
        self.is_set = False
        self._stoppers: set[Callable[[], object]] = set()

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            for stop in list(self._stoppers):
                stop()

    @contextmanager
    def calling(self, stop: Callable[[], object]) -> Iterator[None]:
        """An abort before or during the block calls `stop`."""
        if self.is_set:
            stop()
        self._stoppers.add(stop)
        try:
            yield
        finally:
            self._stoppers.discard(stop)

    async def guard(self, work: Coroutine[Any, Any, T]) -> T:
        """An abort cancels `work`, and raises `Aborted`."""
        task, waiter = asyncio.create_task(work), asyncio.current_task()
        with self.calling(task.cancel):
            try:
                return await task
            except asyncio.CancelledError:
                if self.is_set and waiter is not None and not waiter.cancelling():
                    raise Aborted from None
                raise
