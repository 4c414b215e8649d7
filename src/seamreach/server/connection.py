"""One client's connection: uvicorn's protocol, with its writes batched and with offers of another protocol ignored."""

import asyncio
import re
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 1024 * 1024
MAX_BATCH_BYTES = 64 * 1024
"""More is written at once, so that a writer who never yields still meets the transport's flow control."""

_UPGRADE = re.compile(rb"(?<=\r\n)upgrade(?=:)", re.IGNORECASE)
_due: dict[asyncio.AbstractEventLoop, list["_BatchedWrites"]] = {}


class ClientConnection(asyncio.Protocol):
    """Stands between a socket and uvicorn, which is given `options`.

    Java's client offers HTTP/2 with each request, and uvicorn would skip such a request's body. So each head is parsed
    here first, and uvicorn gets it whole, with any `Upgrade` header renamed. httptools calls the `on_` methods.
    """

    def __init__(self, **options: Any) -> None:
        self._uvicorn = HttpToolsProtocol(**options)
        self._held = bytearray()
        self._headers: list[tuple[bytes, bytes]] = []
        self._is_in_head = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, _BatchedWrites(cast(asyncio.Transport, transport)))
        self._start_parser()
        self._uvicorn.connection_made(self._transport)

    def data_received(self, data: bytes) -> None:
        try:
            while (end := self._end_of_offer(data)) is not None:
                self._held, data = self._held + data[:end], data[end:]
                self._rename_offer()
                self._pass_on(b"")
        except httptools.HttpParserError:  # uvicorn will find the same, and answer it
            self._is_in_head = False
        self._pass_on(data)

    def connection_lost(self, exc: Exception | None) -> None:
        del self._parser  # it refers back to this object
        self._uvicorn.connection_lost(exc)

    def eof_received(self) -> None:
        self._uvicorn.eof_received()

    def pause_writing(self) -> None:
        self._uvicorn.pause_writing()

    def resume_writing(self) -> None:
        self._uvicorn.resume_writing()

    def on_message_begin(self) -> None:
        self._headers, self._is_in_head = [], True

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        self._is_in_head = False

    def _start_parser(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _end_of_offer(self, data: bytes) -> int | None:
        """Parses `data` up to the end of a head that offers another protocol, if it has one."""
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return int(upgrade.args[0])
        return None

    def _rename_offer(self) -> None:
        others = [b"%s: %s\r\n" % header for header in self._headers if header[0].lower() != b"upgrade"]
        # Only the last matches are in this head. The new name is as long as the old, so no other byte moves.
        found = [match.span() for match in _UPGRADE.finditer(self._held)]
        for start, end in found[len(found) - (len(self._headers) - len(others)) :]:
            self._held[start:end] = b"Ignored"
        self._start_parser()  # the old one would skip the body too
        self._parser.feed_data(b"POST / HTTP/1.1\r\n%s\r\n" % b"".join(others))

    def _pass_on(self, data: bytes) -> None:
        if self._is_in_head:
            self._held += data
            if len(self._held) > MAX_HEAD_BYTES:
                self._transport.close()
        elif self._held:
            self._uvicorn.data_received(bytes(self._held) + data)
            self._held.clear()
        elif data:
            self._uvicorn.data_received(data)


class _BatchedWrites:
    """Stands in for a transport, and puts small writes off until the event loop has run everything else that is ready.

    No time is waited. An answer's head and body become one write, and under load the system calls of many connections
    come together, which keeps the kernel and Python out of each other's caches.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._batch = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self._batch) + len(data) > MAX_BATCH_BYTES:
            self.flush()
            self._transport.write(data)
        elif self._batch:
            self._batch += data
        else:
            self._batch = data
            if due := _due.get(self._loop):
                due.append(self)
            else:
                _due[self._loop] = [self]
                self._loop.call_soon(_flush_all, self._loop)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def flush(self) -> None:
        batch, self._batch = self._batch, b""
        if batch and not self.is_closing():
            self._transport.write(batch)


def _flush_all(loop: asyncio.AbstractEventLoop) -> None:
    for writes in _due.pop(loop):
        writes.flush()
