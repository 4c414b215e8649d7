"""A pooled HTTP client that sends each request once: no silent resend, no cookies, no redirects.

It uses aiohttp's connector with no `ClientSession`, which is where those three live. So a failure to connect is known
to have sent nothing.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]
from weakref import WeakSet

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from seamreach.core.net.addresses import AddressGuard
from seamreach.core.net.exchange import Response, exchange
from seamreach.core.net.failures import READ_ERRORS, interrupted, not_connected
from seamreach.core.net.handler import MendedHandler

MAX_ORIGINS = 1024

_OriginKey = tuple[str, str, ssl.SSLContext | None]


class _Pool(NamedTuple):
    connector: aiohttp.TCPConnector
    origins: dict[_OriginKey, aiohttp.ClientRequest]
    """For each, a request that is never sent. It says how to connect, and holds the headers that all have."""
    lingering: WeakSet[Response]
    lifetime: AsyncGenerator[object, None]


class HttpClient:
    """Opens its pool on first use, in whichever event loop is running. The pool closes when that loop ends.

    A connection is reused for `keepalive_s` after its last request. `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`
    are read once, here. A client with a `guard` ignores them, as a proxy would choose the address itself.
    """

    def __init__(
        self, *, keepalive_s: float = 15.0, resolver: AbstractResolver | None = None, guard: AddressGuard | None = None
    ) -> None:
        self._keepalive_s = keepalive_s
        self._resolver = resolver
        self._open_socket = guard.open_socket if guard else None
        self._proxies = {} if guard else getproxies_environment()
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}

    async def send(
        self,
        method: str,
        url: URL,
        *,
        headers: Mapping[str, str],
        body: bytes | None = None,
        connect_timeout_s: float | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> Response:
        """Returns once the headers are in, or raises `NetworkError`. The caller must `close()` the response.

        A response that was read to its end has already given its connection back, so closing it costs nothing.
        """
        pool = self._pools.get(asyncio.get_running_loop()) or await self._open_pool()
        try:
            origin = pool.origins.get(key := (url.scheme, url.raw_authority, tls)) or self._add_origin(pool, key)
            connection = await pool.connector.connect(origin, [], _connect_timeout(connect_timeout_s))
        except READ_ERRORS as error:
            raise not_connected(error, url) from error
        target = url.raw_path_qs
        if origin.proxy and url.scheme == "http":
            target = f"{url.origin()}{target}"
        sent = origin.headers.copy()
        sent.update(headers)
        return await exchange(connection, method, url, target, sent, body)

    async def fetch(
        self,
        method: str,
        url: URL,
        *,
        headers: Mapping[str, str],
        limit: int,
        body: bytes | None = None,
        connect_timeout_s: float | None = None,
    ) -> tuple[Response, bytes, bool]:
        """`send` and `read_at_most` in one. The response comes closed."""
        response = await self.send(method, url, headers=headers, body=body, connect_timeout_s=connect_timeout_s)
        try:
            return response, *await read_at_most(response, limit)
        finally:
            response.close()

    def close_soon(self, response: Response, seconds: float) -> None:
        """For a body whose last bytes may trail what was wanted. If they come, its connection is reused."""
        loop = asyncio.get_running_loop()
        if not response.content.is_eof() and (pool := self._pools.get(loop)):
            pool.lingering.add(response)
            loop.call_later(seconds, response.close)
        else:
            response.close()

    async def aclose(self) -> None:
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.lifetime.aclose()

    async def _open_pool(self) -> _Pool:
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=self._keepalive_s, resolver=self._resolver, socket_factory=self._open_socket
        )
        loop, lingering = asyncio.get_running_loop(), WeakSet[Response]()
        connector._factory = partial(MendedHandler, loop=loop)  # type: ignore[assignment]
        for other in list(self._pools):  # in place, as loops in other threads may be adding theirs
            if other.is_closed():
                self._pools.pop(other, None)
        pool = self._pools[loop] = _Pool(connector, {}, lingering, _closing_with_the_loop(connector, lingering))
        await anext(pool.lifetime)
        return pool

    def _add_origin(self, pool: _Pool, key: _OriginKey) -> aiohttp.ClientRequest:
        scheme, authority, tls = key
        if scheme not in ("http", "https"):
            raise aiohttp.InvalidURL(scheme)
        if len(pool.origins) >= MAX_ORIGINS:
            pool.origins.clear()
        url, loop = URL.build(scheme=scheme, authority=authority, encoded=True), asyncio.get_running_loop()
        pool.origins[key] = aiohttp.ClientRequest(
            "GET", url, headers={"User-Agent": "seamreach"}, loop=loop, proxy=self._proxy_for(url), ssl=tls or True
        )
        return pool.origins[key]

    def _proxy_for(self, url: URL) -> URL | None:
        proxy: str | None = self._proxies.get(url.scheme)
        if not proxy or proxy_bypass_environment(f"{url.host}:{url.port}", self._proxies):
            return None
        return URL(proxy if "://" in proxy else f"http://{proxy}")


async def read_at_most(response: Response, limit: int) -> tuple[bytes, bool]:
    """Returns up to `limit` bytes of the body, and whether they are all of it. Raises `NetworkError`."""
    content, pieces, size = response.content, [], 0
    try:
        while size <= limit and not content.at_eof():
            pieces.append(piece := await content.readany())
            size += len(piece)
    except READ_ERRORS as error:
        raise interrupted(error, response.url) from error
    return b"".join(pieces)[:limit], size <= limit


async def _closing_with_the_loop(
    connector: aiohttp.TCPConnector, lingering: WeakSet[Response]
) -> AsyncGenerator[object, None]:
    # A loop closes its async generators when it ends, and when they are collected: nothing else gets that notice.
    async with connector:
        try:
            yield None
        finally:
            for response in list(lingering):
                response.close()


@lru_cache(maxsize=64)
def _connect_timeout(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=seconds)
