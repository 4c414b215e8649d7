"""One client's connection: uvicorn's, with its writes batched and with offers of another protocol ignored."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from seamreach.core.net.batching import BatchedWrites

_INVALID = "Invalid HTTP request received."


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = BatchedWrites(transport, self.loop)  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserError:
                self.logger.warning(_INVALID)
                return self.send_400_response(_INVALID)
            except httptools.HttpParserUpgrade as upgrade:
                if not self._should_upgrade():  # a CONNECT, which is being answered
                    return None
                # Java's client offers HTTP/2 with each request, and the parser would skip that request's body.
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _should_upgrade(self) -> bool:
        """While this holds, uvicorn does not start on the request."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _head_without_upgrade(self) -> bytes:
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join(
            [start, *[b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"], b"\r\n"]
        )
