"""Puts a socket's small writes off until the event loop has run everything else that is ready."""

import asyncio

MAX_HELD_BYTES = 64 * 1024
"""More is written at once, so that a writer who never yields still meets the transport's flow control."""

_due: dict[asyncio.AbstractEventLoop, list["BatchedWrites"]] = {}


class BatchedWrites:
    """Stands in for a transport. No time is waited: an answer's head and body become one write, and under load the
    system calls of many connections come together, which keeps the kernel and Python out of each other's caches."""

    __slots__ = ("_held", "_loop", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._held = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > MAX_HELD_BYTES:
            self._flush()
            self._transport.write(data)
        elif self._held:
            self._held += data
        else:
            self._held = data
            if due := _due.get(self._loop):
                due.append(self)
            else:
                _due[self._loop] = [self]
                self._loop.call_soon(_flush_all, self._loop)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)


def _flush_all(loop: asyncio.AbstractEventLoop) -> None:
    for writes in _due.pop(loop):
        writes._flush()
