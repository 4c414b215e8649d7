"""Notices that a caller has hung up, which uvicorn does not pass on to a running handler."""

import asyncio
from weakref import WeakSet

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from seamreach.core.alarms import TimeLimit

# Watching takes a task, which most calls are too quick to need.
UNWATCHED_S = 0.05

writing_requests: WeakSet[asyncio.Task[None]] = WeakSet()
"""The tasks of requests that may hold a write. Cancelling one would keep the write's outcome from its caller."""


class Departure(TimeLimit):
    """Cancels the block, and raises `ClientDisconnect`, once the caller has gone. The body must have been read."""

    __slots__ = ("_receive", "_watcher")

    raises = ClientDisconnect

    def __init__(self, receive: Receive) -> None:
        TimeLimit.__init__(self, UNWATCHED_S)
        self._receive = receive
        self._watcher: asyncio.Task[None] | None = None

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        if self._watcher is not None:
            self._watcher.cancel()
            self._watcher = None  # its traceback will hold this, and so the request
        TimeLimit.__exit__(self, kind, error, _)

    def watch(self) -> None:
        """Starts watching now, for a request that may hold a write and so must know of even an early departure."""
        writing_requests.add(self._task)
        self.time_is_up()

    def time_is_up(self) -> None:
        self._watcher = self._watcher or asyncio.create_task(self._wait())

    def ignore(self) -> None:
        """The block runs on without its caller. For a block that has not waited yet."""
        self._alarm.cancel()

    async def _wait(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        super().time_is_up()
