"""One request and its response, on a connection from aiohttp's pool and through aiohttp's parser."""

import re
from collections.abc import Mapping
from types import MappingProxyType

import aiohttp
from aiohttp.connector import Connection
from aiohttp.helpers import parse_content_type
from aiohttp.http_writer import _serialize_headers
from multidict import CIMultiDict
from yarl import URL

from seamreach.core.net.batching import BatchedWrites
from seamreach.core.net.failures import READ_ERRORS, interrupted

_LINK = re.compile(r'<([^<>]*)>((?:[^",<]|"[^"]*")*)')
_LINK_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*(?:"([^"]*)"|([^;\s]*))')
_UNTYPED = "application/octet-stream", MappingProxyType[str, str]({})


class _Unchunked(aiohttp.StreamReader):
    """Does not note where each HTTP chunk ends. Nothing here asks, and providers send a chunk for each delta."""

    __slots__ = ()

    begin_http_chunk_receiving = end_http_chunk_receiving = tuple  # type: ignore[assignment]  # the cheapest call


class Response:
    """Its connection goes back to the pool when the body's last byte arrives, and is closed on any other way out."""

    __slots__ = ("__weakref__", "_connection", "content", "headers", "status", "url")

    status: int
    headers: Mapping[str, str]
    """Their names' case does not matter."""
    content: aiohttp.StreamReader

    def __init__(self, url: URL, connection: Connection) -> None:
        self.url = url
        self._connection: Connection | None = connection

    @property
    def content_type(self) -> str:
        return self._media_type()[0]

    @property
    def charset(self) -> str | None:
        return self._media_type()[1].get("charset")

    def link(self, relation: str) -> URL | None:
        """The first address in the `Link` headers with this `rel`. Raises `ValueError` if it is not a URL."""
        links = ", ".join([value for name, value in self.headers.items() if name.lower() == "link"])
        for target, parameters in _LINK.findall(links):
            for name, quoted, bare in _LINK_PARAMETER.findall(parameters):
                if name.lower() == "rel" and relation in (quoted or bare).lower().split():
                    return self.url.join(URL(target))
        return None

    async def read_next(self) -> bytes:
        """All of the body that has arrived, once any has. Empty at the end, whether it was whole, broken or closed.

        aiohttp's own reads would drop what came before a break, and run its parser again for each piece.
        """
        content = self.content
        if content is aiohttp.EMPTY_PAYLOAD:
            return b""
        pieces, protocol = content._buffer, content._protocol
        while not (pieces or content._eof or content._exception):
            content._waiter = protocol._loop.create_future()
            try:
                await content._waiter
            except READ_ERRORS:
                break
            finally:
                content._waiter = None
        data, content._size = b"".join(pieces), 0
        pieces.clear()
        if protocol._reading_paused and self._connection is not None:
            protocol.resume_reading()
        return data

    def close(self) -> None:
        if self._connection is not None:
            _drop(self._connection)
            self._connection = None

    def _release(self) -> None:
        if (connection := self._connection) is not None:
            self._connection = None
            if _is_sending(connection):  # the server answered without hearing the request out
                _drop(connection)
            else:
                connection.release()

    def _media_type(self) -> tuple[str, Mapping[str, str]]:
        return parse_content_type(text) if (text := self.headers.get("Content-Type")) else _UNTYPED


async def exchange(
    connection: Connection, method: str, url: URL, target: str, headers: CIMultiDict[str], body: bytes | None
) -> Response:
    """Returns once the response's headers are in. From here on, the server may have seen the request."""
    try:
        protocol = connection.protocol
        if protocol is None or protocol.transport is None:
            raise ConnectionResetError
        if body is not None or method not in ("GET", "HEAD"):
            headers["Content-Length"] = str(len(body or b""))
        head = _serialize_headers(f"{method} {target} HTTP/1.1", headers)  # it refuses control characters
        protocol.set_response_params(skip_payload=method == "HEAD", read_until_eof=True)
        writes = BatchedWrites(protocol.transport, protocol._loop)
        writes.write(head)
        if body:
            writes.write(body)
        message, content = await protocol.read()
        while 100 <= message.code < 200 and message.code != 101:
            message, content = await protocol.read()
    except BaseException as error:
        _drop(connection)
        if isinstance(error, READ_ERRORS):
            raise interrupted(error, url) from error
        raise
    if content is not aiohttp.EMPTY_PAYLOAD:
        content.__class__, content._http_chunk_splits = _Unchunked, None
    response = Response(url, connection)
    response.status, response.headers, response.content = message.code, message.headers, content
    content.on_eof(response._release)
    return response


def _is_sending(connection: Connection) -> bool:
    transport = connection.transport
    return transport is not None and transport.get_write_buffer_size() > 0


def _drop(connection: Connection) -> None:
    if _is_sending(connection) and connection.transport:  # closing would wait for the rest to be sent
        connection.transport.abort()
    connection.close()
