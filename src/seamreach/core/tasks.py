"""Background tasks that their owner waits for, or stops, when it closes."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class TaskSet(set[asyncio.Task[Any]]):
    """The tasks that are still running. The event loop alone would not keep them from being garbage-collected."""

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self.discard)
        return task

    async def wait(self) -> None:
        """Returns when every task has ended, including those that start meanwhile."""
        while self:
            await asyncio.wait(self)

    async def stop(self) -> None:
        for task in self:
            task.cancel()
        await asyncio.gather(*self, return_exceptions=True)
