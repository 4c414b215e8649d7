"""uvicorn's HTTP connection, but for one thing: an answer's head and the start of its body leave in one write."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle


class Connection(HttpToolsProtocol):
    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self.cycle.transport = _FirstWriteHeld(self.cycle, self.loop)  # type: ignore[assignment]


class _FirstWriteHeld:
    """Stands in for the transport until the second write or the loop's next turn, whichever comes first."""

    __slots__ = ("_cycle", "_held", "_loop", "_transport")

    def __init__(self, cycle: RequestResponseCycle, loop: asyncio.AbstractEventLoop) -> None:
        self._cycle = cycle
        self._transport = cycle.transport
        self._loop = loop
        self._held = b""

    def write(self, data: bytes) -> None:
        if self._held:
            self._release(data)
        else:
            self._held = data
            self._loop.call_soon(self._release)

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._release()
        self._transport.close()

    def _release(self, more: bytes = b"") -> None:
        if held := self._held:
            self._held, self._cycle.transport = b"", self._transport
            if not self._transport.is_closing():
                self._transport.write(held + more)
