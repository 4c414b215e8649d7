"""A server's sessions: one for each identity, bounded in number, closed when idle, and kept over a reload."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp_types import Tool
from msgspec.structs import replace

from seamreach.connector_api import Identity
from seamreach.connectors.mcp.server import Launch, Server
from seamreach.connectors.mcp.session import NotOpened, Session
from seamreach.connectors.mcp.settings import McpSettings


class Pool:
    def __init__(self, server: Server, settings: McpSettings) -> None:
        self.holders = 0
        self.tools: list[Tool] | None = None
        """The latest listing."""
        self._server, self._settings = server, settings
        self._limit = settings.max_processes if settings.command else math.inf
        self._current: dict[str | None, Session] = {}
        """By identity, the least recently used first."""
        self._live: set[Session] = set()
        self._changed = asyncio.Event()
        self._failing = self._closed = False

    def rests(self, identity: Identity | None) -> bool:
        """Whether a process that worked has been let go. Only a call should start it again."""
        session = self._current.get(identity.name if identity else None)
        running = session is not None and not session.retired
        return bool(self._settings.command) and self.tools is not None and not running and not self._failing

    @asynccontextmanager
    async def session(self, identity: Identity | None, *, keeps_alive: bool) -> AsyncIterator[Session]:
        """Raises `NotOpened` or `SecretError`."""
        session = await self._take(identity, await self._server.launch(identity))
        session.users += 1
        if keeps_alive and session.idle_timer:
            session.idle_timer.cancel()
            session.idle_timer = None
        try:
            try:
                await session.opened()
            except NotOpened:
                self._failing = True
                raise
            self._failing = False
            yield session
        finally:
            session.users -= 1
            if not session.users:
                self._rest(session)

    def retire(self) -> None:
        for session in self._live:
            session.retire()

    async def aclose(self) -> None:
        self._closed = True
        for session in self._live:
            session.close()
        if self._live:
            await asyncio.wait([session.task for session in self._live])

    async def _take(self, identity: Identity | None, launch: Launch) -> Session:
        name = identity.name if identity else None
        while not self._closed:
            session = self._current.pop(name, None)
            if session and (session.retired or session.launch != launch):
                session.retire()
                session = None
            if session is None and len(self._live) < self._limit:
                session = Session(self._server, launch, identity, startup_s=self._settings.startup_timeout_ms / 1000)
                self._live.add(session)
                session.task.add_done_callback(lambda _, ended=session: self._forget(ended))  # type: ignore[misc]
            if session:
                self._current[name] = session
                return session
            self._make_room()
            self._changed.clear()
            await self._changed.wait()
        raise NotOpened("its connector has closed")

    def _make_room(self) -> None:
        if not any(session.retired and not session.users for session in self._live):
            idle = (session for session in self._current.values() if not (session.users or session.retired))
            if oldest := next(idle, None):
                oldest.retire()

    def _rest(self, session: Session) -> None:
        if session.retired:
            session.close()
        elif session.idle_timer is None:
            session.idle_timer = asyncio.get_running_loop().call_later(self._settings.idle_ms / 1000, session.retire)
        self._changed.set()

    def _forget(self, session: Session) -> None:
        self._live.discard(session)
        self._changed.set()


class Pools:
    """Lets a connector take over the sessions of the one that it replaces, if it reaches the server the same way."""

    def __init__(self) -> None:
        self._pools: dict[Pool, McpSettings] = {}

    def hold(self, server: Server, settings: McpSettings) -> Pool:
        key = replace(settings, actions={}, tools=[], timeout_ms=None, max_timeout_ms=None)
        pool = next((pool for pool, held in self._pools.items() if held == key), None) or Pool(server, settings)
        for other in self._pools:
            if other is not pool:
                other.retire()
        self._pools[pool] = key
        pool.holders += 1
        return pool

    async def release(self, pool: Pool) -> None:
        pool.holders -= 1
        if not pool.holders:
            del self._pools[pool]
            await pool.aclose()
