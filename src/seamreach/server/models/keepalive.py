"""Writes a streamed response, and keeps it alive through silences with one timer."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.types import Message, Send

Headers = list[tuple[bytes, bytes]]

HOLD_S = 15.0
"""How long the status is held back, so that an early failure can be a proper HTTP error."""
TICK_S = 5.0


class LiveResponse:
    """A streamed HTTP response that sends its status late, and a heartbeat whenever it has been quiet."""

    __slots__ = ("_beating", "_headers", "_heartbeat", "_is_quiet", "_send", "_timer", "started")

    def __init__(self, send: Send, headers: Callable[[], Headers], heartbeat: bytes) -> None:
        self._send = send
        self._headers = headers
        self._heartbeat = heartbeat
        self._beating: asyncio.Task[None] | None = None
        self._is_quiet = True
        self.started = False
        self._timer = asyncio.get_running_loop().call_later(HOLD_S, self._tick)

    def write(self, data: bytes, is_last: bool) -> Awaitable[None]:
        """Waits while the reader is behind."""
        self._is_quiet = False
        if is_last:
            self._timer.cancel()
        message = {"type": "http.response.body", "body": data, "more_body": not is_last}
        return self._send(message) if self.started and self._beating is None else self._send_in_turn(message)

    def stop(self) -> None:
        self._timer.cancel()
        if self._beating is not None:
            self._beating.cancel()

    def _tick(self) -> None:
        if self._is_quiet and (self._beating is None or self._beating.done()):
            self._beating = asyncio.create_task(self._beat())
        self._is_quiet = True
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick)

    async def _send_in_turn(self, message: Message) -> None:
        if self._beating is not None:
            await self._beating
            self._beating = None
        await self._start()
        await self._send(message)

    async def _start(self) -> None:
        if not self.started:
            self.started = True
            await self._send({"type": "http.response.start", "status": 200, "headers": self._headers()})

    async def _beat(self) -> None:
        await self._start()
        await self._send({"type": "http.response.body", "body": self._heartbeat, "more_body": True})
