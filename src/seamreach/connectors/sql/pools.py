"""Transactions on pooled connections, for the servers that have both."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Generic, TypeVar

from seamreach.connector_api import BaseConnector, Context, Identity
from seamreach.connectors.sql.servers import MARGIN_S, Login, Server

C = TypeVar("C")

MAX_CONNECTIONS = 16
"""For each identity."""
IDLE_S = 300.0


class PooledServer(Server, ABC, Generic[C]):
    """Keeps connections apart by identity. One is used again only after a commit or a rollback."""

    def __init__(self, url: str, connector: BaseConnector) -> None:
        super().__init__(url, connector)
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_CONNECTIONS))
        self._idle: dict[str, list[tuple[C, Login, float]]] = defaultdict(list)
        self._closed = False

    @abstractmethod
    async def connect(self, login: Login) -> C: ...

    @abstractmethod
    async def begin(self, connection: C, *, read_only: bool, limit_s: float) -> None: ...

    @abstractmethod
    async def end(self, connection: C, *, commit: bool) -> bool:
        """Returns whether the connection can be used again."""

    @abstractmethod
    def is_answer(self, error: Exception) -> bool:
        """Whether the server itself reported the error, so that the connection is still in step."""

    @abstractmethod
    async def abort(self, connection: C, login: Login) -> None:
        """Stops whatever the connection is running, at the server, and closes it."""

    @abstractmethod
    async def close(self, connection: C) -> None:
        """Takes leave of the server, which would otherwise log a lost connection."""

    @abstractmethod
    def drop(self, connection: C) -> None: ...

    @asynccontextmanager
    async def transaction(self, context: Context, *, read_only: bool) -> AsyncIterator[C]:
        identity, login = context.identity.name if context.identity else "", await self.login(context.identity)
        async with self._slots[identity]:
            connection = await self._begun(self._idle[identity], login, context, read_only=read_only)
            reusable = False
            try:
                yield connection
                context.may_have_run = context.may_have_run or not read_only
                reusable = await self.end(connection, commit=not read_only)
            except Exception as error:
                if self.is_answer(error):
                    with suppress(Exception):
                        reusable = await self.end(connection, commit=False)
                raise
            finally:
                if reusable and not self._closed:
                    self._idle[identity].append((connection, login, monotonic()))
                else:
                    await self.stop(self.abort(connection, login))

    async def probe(self, identity: Identity | None) -> None:
        await self.close(await self.connect(await self.login(identity)))

    async def aclose(self) -> None:
        self._closed = True
        for idle in self._idle.values():
            while idle:
                self.drop(idle.pop()[0])
        await super().aclose()

    async def _begun(self, idle: list[tuple[C, Login, float]], login: Login, context: Context, *, read_only: bool) -> C:
        for stale in [each for each in idle if each[1] != login or each[2] < monotonic() - IDLE_S]:
            idle.remove(stale)
            self.drop(stale[0])
        while idle:
            with suppress(Exception):  # the server may have closed it, and nothing has been sent that matters
                return await self._begin_or_drop(idle.pop()[0], context, read_only=read_only)
        return await self._begin_or_drop(await self.connect(login), context, read_only=read_only)

    async def _begin_or_drop(self, connection: C, context: Context, *, read_only: bool) -> C:
        try:
            await self.begin(connection, read_only=read_only, limit_s=context.remaining_s + MARGIN_S)
        except BaseException:
            self.drop(connection)
            raise
        return connection
