"""Notices that a caller has hung up, which uvicorn does not pass on to a running handler."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Receive

# Watching takes a task, which most calls are too quick to need.
UNWATCHED_S = 0.05


class Departure:
    """Cancels the block, and raises `ClientDisconnect`, once the caller has gone. The body must have been read."""

    __slots__ = ("_gone", "_receive", "_task", "_timer", "_watcher")

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._gone = False
        self._watcher: asyncio.Task[None] | None = None

    def __enter__(self) -> "Departure":
        self._task = asyncio.current_task()
        self._timer = asyncio.get_running_loop().call_later(UNWATCHED_S, self.watch)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        if self._watcher is not None:
            self._watcher.cancel()
        if self._gone and self._task and self._task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise ClientDisconnect

    def watch(self) -> None:
        """Starts watching now, for a call that must know of even an early departure."""
        self._watcher = self._watcher or asyncio.create_task(self._wait())

    async def _wait(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._gone = self._task is not None and self._task.cancel()
