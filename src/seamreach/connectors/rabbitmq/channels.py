"""Lends each call a channel and connection of its own, so that a refusal or a timeout touches no other message."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from aio_pika import Connection
from aio_pika.abc import AbstractChannel
from yarl import URL

CLOSE_TIMEOUT_S = 2.0


class _Link(NamedTuple):
    url: URL
    connection: Connection
    channel: AbstractChannel


class Channels:
    def __init__(self) -> None:
        self._idle: dict[str | None, list[_Link]] = defaultdict(list)
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def borrow(self, url: URL, *, identity: str | None) -> AsyncIterator[AbstractChannel]:
        idle = self._idle[identity]
        link = self._take(idle, url) or await self._open(url)
        try:
            yield link.channel
        except BaseException:
            self._discard(link.connection)
            raise
        idle.append(link)

    async def aclose(self) -> None:
        for idle in self._idle.values():
            while idle:
                self._discard(idle.pop().connection)
        await asyncio.gather(*self._closing)

    def _take(self, idle: list[_Link], url: URL) -> _Link | None:
        while idle:
            link = idle.pop()
            if link.url == url and link.connection.connected.is_set() and not link.channel.is_closed:
                return link
            self._discard(link.connection)
        return None

    async def _open(self, url: URL) -> _Link:
        connection = Connection(url, client_properties={"connection_name": "seamreach"})
        try:
            await connection.connect()
            return _Link(url, connection, await connection.channel(publisher_confirms=True, on_return_raises=True))
        except BaseException:
            self._discard(connection)
            raise

    def _discard(self, connection: Connection) -> None:
        task = asyncio.create_task(_close(connection))  # a stalled broker must not hold the caller past its deadline
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


async def _close(connection: Connection) -> None:
    with suppress(Exception):
        async with asyncio.timeout(CLOSE_TIMEOUT_S):
            await connection.close()
