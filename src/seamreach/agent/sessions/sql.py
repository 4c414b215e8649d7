"""Session logs as rows of the store."""

import asyncio
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec

from seamreach.agent.sessions.interface import SessionConflict, damaged, storage_key
from seamreach.core.store import Store, Transaction


class SqlSessions:
    """`store` is an open store, which stays its owner's to close, or a data folder, whose SQLite store is used."""

    def __init__(self, store: Store | str | os.PathLike[str]) -> None:
        self._source = Path(store).expanduser().absolute() if isinstance(store, str | os.PathLike) else store
        self._own: Store | None = None
        self._opening = asyncio.Lock()

    async def load(self, session: str) -> list[dict[str, Any]]:
        query = "SELECT position, entry FROM session_entries WHERE session = $1 ORDER BY position"
        entries: list[dict[str, Any]] = []
        for position, text in await (await self._store()).fetch(query, (storage_key(session),)):
            place = f'entry {len(entries)} of the session "{session}"'
            if position != len(entries):
                raise damaged(place, "it is missing")
            try:
                entries.append(msgspec.json.decode(text, type=dict[str, Any]))
            except msgspec.DecodeError as error:
                raise damaged(place, error) from None
        return entries

    async def append(self, session: str, entries: Sequence[dict[str, Any]], expected_position: int) -> None:
        texts = [msgspec.json.encode(entry).decode() for entry in entries]
        await (await self._store()).transact(_append(session, texts, expected_position))

    async def aclose(self) -> None:
        own, self._own = self._own, None
        if own is not None:
            await own.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _store(self) -> Store:
        if not isinstance(self._source, Path):
            return self._source
        async with self._opening:
            if self._own is None:
                from seamreach.core.store.sqlite import SqliteStore

                store = SqliteStore(self._source)
                await store.open()
                self._own = store
            return self._own


def _append(session: str, texts: list[str], expected_position: int) -> Transaction[None]:
    key = storage_key(session)
    [(last,)] = yield "SELECT max(position) FROM session_entries WHERE session = $1", (key,)
    if expected_position != (0 if last is None else last + 1):
        raise SessionConflict(session)
    # Where writers run side by side, both may pass the check above, and the primary key decides.
    insert = (
        "INSERT INTO session_entries (session, position, entry, written_at) VALUES ($1, $2, $3, $4) "
        "ON CONFLICT DO NOTHING RETURNING position"
    )
    for position, text in enumerate(texts, expected_position):
        if not (yield insert, (key, position, text, time.time())):
            raise SessionConflict(session)
