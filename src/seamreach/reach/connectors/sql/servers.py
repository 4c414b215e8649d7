"""What the drivers of database servers share: the address, logins, pools, and cleaning up after a deadline."""

import asyncio
import logging
import ssl
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any, Generic, TypeVar

from yarl import URL

from seamreach.errors import ConfigError
from seamreach.reach.connector import BaseConnector, Context
from seamreach.reach.connectors.sql.driver import failed
from seamreach.reach.identities.identity import Identity
from seamreach.secrets import SecretError

C = TypeVar("C")
Login = tuple[str | None, str | None]

MAX_CONNECTIONS = 16
"""For each identity."""
IDLE_S = 300.0
# The server's own limit is a little past the deadline. It ends a statement whose gateway has died.
MARGIN_S = 1.0
STOP_WAIT_S = 0.25
STOP_LIMIT_S = 10.0

_logger = logging.getLogger("seamreach.reach")


class Server:
    def __init__(self, url: str, connector: BaseConnector) -> None:
        self.name = connector.name
        self._place = (*connector.path, "url")
        self._folder = connector.resources.folder
        try:
            self.url = URL(url)
        except ValueError:
            advice = "Percent-encode any / ? # or @ in a password."
            raise ConfigError(f"expected scheme://user:password@host:port/database. {advice}", self._place) from None
        if self.url.password:
            connector.resources.secrets.redactor.add(self.url.password)
        for name, identity in connector.settings.identities.items():
            if identity.scheme != "basic":
                place = (*connector.path, "identities", name)
                raise ConfigError("a database takes a login: basic: {username: …, password: …}.", place)
        self._stopping: set[asyncio.Task[None]] = set()

    async def login(self, identity: Identity | None) -> Login:
        try:
            return await identity.login() if identity else (self.url.user, self.url.password)
        except SecretError as error:
            raise failed(self.name, error, retryable=False) from None

    def tls(self) -> ssl.SSLContext | None:
        """From `?tls=true`, and `ca=FILE` for a private authority."""
        options = self.url.query
        if options.keys() - {"tls", "ca"} or options.get("tls", "true") not in ("true", "false"):
            raise ConfigError("the URL's only options are tls=true and ca=FILE.", self._place)
        if options.get("tls") != "true" and "ca" not in options:
            return None
        try:
            return ssl.create_default_context(cafile=self.authority)
        except OSError as error:
            raise ConfigError(f"{self.authority} cannot be read as a certificate: {error}.", self._place) from None

    @property
    def authority(self) -> str | None:
        return str(self._folder / self.url.query["ca"]) if "ca" in self.url.query else None

    async def stop(self, stopping: Coroutine[Any, Any, None]) -> None:
        """Waits a moment, so that the statement is gone when the caller hears. A slow server does not hold the call."""
        task = asyncio.create_task(self._stop(stopping))
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)
        await asyncio.wait([task], timeout=STOP_WAIT_S)

    async def aclose(self) -> None:
        await asyncio.gather(*self._stopping)

    async def _stop(self, stopping: Coroutine[Any, Any, None]) -> None:
        try:
            await asyncio.wait_for(stopping, STOP_LIMIT_S)
        except Exception as error:
            _logger.warning("%s did not confirm that a statement has stopped: %r", self.name, error)


class PooledServer(Server, ABC, Generic[C]):
    """Keeps connections apart by identity. One is used again only after a transaction that ended cleanly."""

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
        while idle and (idle[0][1] != login or idle[0][2] < monotonic() - IDLE_S):
            self.drop(idle.pop(0)[0])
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
