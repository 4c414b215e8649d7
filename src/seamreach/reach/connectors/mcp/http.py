"""Reaches a server over streamable HTTP, as one identity, and notes how it answered each call."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client
from yarl import URL

from seamreach.reach.identities.identity import Identity
from seamreach.reach.resources import WRITE_KEEPALIVE_S
from seamreach.secrets import SecretError

CONNECT_TIMEOUT_S = 10.0


@dataclass(slots=True)
class Exchange:
    """What the SDK does not tell about a request."""

    headers: dict[str, str] = field(default_factory=dict)
    handshake: bool = False
    """It spans several requests, and the last one counts."""
    connect_timeout_s: float = CONNECT_TIMEOUT_S
    status: int | None = None
    renewed: bool = False
    """The credential was refused, and there is now another."""


EXCHANGE: ContextVar[Exchange] = ContextVar("exchange")
"""The SDK sends each request in a copy of its caller's context."""


class CredentialError(httpx2.RequestError):
    """As a request error, it fails one request and not the session."""


@asynccontextmanager
async def http_transport(
    url: URL, identity: Identity | None, headers: Callable[[], Awaitable[dict[str, str]]], *, max_message_bytes: int
) -> AsyncIterator[Any]:
    async def cap(response: httpx2.Response) -> None:
        if "text/event-stream" not in response.headers.get("content-type", ""):  # the SDK caps each event
            response.stream = _Capped(response.stream, max_message_bytes)

    async with (
        httpx2.AsyncClient(
            auth=_Auth(identity, headers),
            headers={"User-Agent": "seamreach", "Accept-Encoding": "identity"},
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=WRITE_KEEPALIVE_S),
            event_hooks={"response": [cap]},
        ) as client,
        streamable_http_client(
            str(url), http_client=client, max_sse_event_size=max_message_bytes, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


class _Auth(httpx2.Auth):
    def __init__(self, identity: Identity | None, headers: Callable[[], Awaitable[dict[str, str]]]) -> None:
        self._identity, self._headers = identity, headers

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        exchange = EXCHANGE.get(None)
        # Whatever follows a call's own answer, such as resuming its stream, says nothing about whether it ran.
        if not (exchange and request.method == "POST" and (exchange.handshake or exchange.status in (None, 307, 308))):
            exchange = Exchange()
        request.extensions["timeout"] = httpx2.Timeout(None, connect=exchange.connect_timeout_s).as_dict()
        sent: dict[str, str] = {}
        try:
            request.headers.update(exchange.headers | await self._headers())
            if self._identity:
                url = URL(str(request.url), encoded=True)
                signed = await self._identity.authorize(request.method, url, sent, await request.aread() or None)
                request.url = httpx2.URL(str(signed))
                request.headers.update(sent)
        except SecretError as error:
            raise CredentialError(f"its credential is not available: {error}") from None
        response = yield request
        exchange.status = response.status_code
        if response.status_code == 401 and self._identity:
            exchange.renewed = await self._identity.renew(sent)


class _Capped(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, max_bytes: int) -> None:
        self._stream, self._max_bytes = stream, max_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            size += len(piece)
            if size > self._max_bytes:
                raise httpx2.ReadError(f"its answer is over {self._max_bytes} bytes")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
