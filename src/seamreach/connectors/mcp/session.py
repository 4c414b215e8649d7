"""One identity's session with a server. A task of its own holds it, as the SDK must be left where it was entered."""

import asyncio
import math
from collections.abc import Sequence
from contextvars import Context
from importlib.metadata import version

import anyio
from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp_types import METHOD_NOT_FOUND, Implementation, Tool
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from seamreach.connector_api import Identity
from seamreach.connectors.mcp.http import EXCHANGE, Exchange
from seamreach.connectors.mcp.server import Launch, Server

MAX_PAGES = 1_000
MAX_TOOLS = 10_000
GOODBYE_S = 4.0


class NotOpened(Exception):
    """The session did not open, so no call was sent."""


class Session:
    client: Client

    def __init__(self, server: Server, launch: Launch, identity: Identity | None, *, startup_s: float) -> None:
        self.launch = launch
        self.users = 0
        self.retired = False
        """It takes no new user, and closes when the last one leaves."""
        self.modern = False
        self.idle_timer: asyncio.TimerHandle | None = None
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self._failure: str | None = "it was stopped"
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + startup_s)
        self._transport, self._last_words = server.transport(launch, identity, self.close)
        self.task = asyncio.create_task(self._hold(startup_s), context=Context())

    async def opened(self) -> None:
        """A caller that gives up leaves a slow server to go on starting, for the next one."""
        await self._settled.wait()
        if self._failure is not None:
            raise NotOpened(self._failure)

    def retire(self) -> None:
        self.retired = True
        if not self.users:
            self.close()

    def close(self) -> None:
        self.retired = True
        if self.idle_timer:
            self.idle_timer.cancel()
        if not self._closing.is_set():
            self._closing.set()
            grace_s = GOODBYE_S if self._settled.is_set() else 0
            self._scope.deadline = min(self._scope.deadline, anyio.current_time() + grace_s)

    async def list_tools(self) -> list[Tool]:
        if self.client.server_capabilities.tools is None:
            return []
        tools: dict[str, Tool] = {}
        cursors: set[str] = set()
        cursor = None
        while True:
            page = EXCHANGE.get().exact(await self.client.list_tools(cursor=cursor))
            tools.update({tool.name: tool for tool in page.tools})
            if not (cursor := page.next_cursor):
                return list(tools.values())
            if cursor in cursors or len(cursors) >= MAX_PAGES or len(tools) > MAX_TOOLS:
                raise ValueError(f"its list of tools repeats a page, or is over {MAX_PAGES} pages or {MAX_TOOLS} tools")
            cursors.add(cursor)

    async def ping(self) -> None:
        try:
            if self.modern:
                await self.client.session.send_discover(self.client.protocol_version)
            else:
                await self.client.session.send_ping()
        except MCPError as error:
            if error.code != METHOD_NOT_FOUND or EXCHANGE.get().status not in (None, 200):
                raise

    async def _hold(self, startup_s: float) -> None:
        EXCHANGE.set(exchange := Exchange(handshake=True))
        info = Implementation(name="seamreach", version=version("seamreach"))
        failure, starts_by = "it exited", self._scope.deadline
        try:
            with self._scope:
                async with Client(self._transport, client_info=info, cache=None, validate_tool_results=False) as client:
                    self.client, self.modern = client, client.protocol_version in MODERN_PROTOCOL_VERSIONS
                    if self.modern and exchange.status:  # only a listing says which arguments must also be headers
                        await self.list_tools()
                    if not self._closing.is_set():
                        self._scope.deadline, self._failure = math.inf, None
                        self._settled.set()
                        await self._closing.wait()
            if self._scope.deadline >= starts_by:
                failure = f"it did not answer within startup_timeout_ms ({startup_s:g} s)"
        except Exception as error:
            failure = describe(error, exchange)
        finally:
            if not self._settled.is_set():
                self._failure = _with_last_words(failure, self._last_words)
                self._settled.set()
            self.close()


def describe(error: BaseException, exchange: Exchange) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if exchange.status in (401, 403):
        return f"it refused the gateway's credential (HTTP {exchange.status}). An operator must fix its identity"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'its command'} cannot be used: {error.strerror}. Check its command and cwd"
    if isinstance(error, MCPError) and error.__cause__:
        error = error.__cause__
    status = f" (HTTP {exchange.status})" if (exchange.status or 0) >= 300 else ""
    return f"{str(error).rstrip('.') or type(error).__name__}{status}"


def _with_last_words(failure: str, lines: Sequence[str]) -> str:
    return f"{failure}. It last printed: {' | '.join(lines)}" if lines else failure
