"""Notices that a caller has hung up, which uvicorn does not pass on to a running handler."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from seamreach.core.alarms import TimeLimit

# Watching takes a task, which most calls are too quick to need.
UNWATCHED_S = 0.05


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
        """Starts watching now, for a call that must know of even an early departure."""
        self._watcher = self._watcher or asyncio.create_task(self._wait())

    time_is_up = watch

    def ignore(self) -> None:
        """The block runs on without its caller. For a block that has not waited yet."""
        self._alarm.cancel()

    async def _wait(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        super().time_is_up()
