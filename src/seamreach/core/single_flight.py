"""Runs a refresh once at a time, and shares it among everyone who needs it."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any


class SingleFlight:
    """A refresh that concurrent callers share. One that is cancelled, or gives up, does not stop it for the rest."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._work = work
        self._task: asyncio.Task[None] | None = None
        self.started_at = -math.inf

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    async def join(self, *, patience_s: float | None = None) -> None:
        """Starts the work unless it is running, and waits for it: with `patience_s`, only that long from its start."""
        task = self._task
        if task is None or task.done() or task.get_loop() is not asyncio.get_running_loop():
            task = self._task = asyncio.create_task(self._work())
            self.started_at = time.monotonic()
        left_s = None if patience_s is None else self.started_at + patience_s - time.monotonic()
        if left_s is None or left_s > 0:
            await asyncio.wait([task], timeout=left_s)
        if task.done():
            task.result()
