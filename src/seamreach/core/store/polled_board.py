"""The board as a table of the store, which every worker polls."""

import asyncio
import time
from hashlib import sha256

from seamreach.core.store.board import Board, Entry
from seamreach.core.store.interface import Store, Transaction

POLL_S = 0.25
FOREVER = 1e18
PURGE_AFTER_S = 3600


class PolledBoard(Board):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._known: dict[str, tuple[str, str]] = {}
        """By key: a digest and its value, so that a value is fetched only when it has changed."""

    async def _send(self, key: str, entry: Entry) -> None:
        await self._store.transact(_write(key, entry, time.time()))

    async def _receive(self) -> None:
        fetch, known = self._store.fetch, {}
        for key, digest in await fetch("SELECT name, digest FROM board WHERE expires_at > $1", (time.time(),)):
            if key in self._known and self._known[key][0] == digest:
                known[key] = self._known[key]
            elif rows := await fetch("SELECT digest, value FROM board WHERE name = $1", (key,)):
                known[key] = rows[0]
        self._known = known
        self._replace({key: value for key, (_, value) in known.items()})
        await asyncio.sleep(POLL_S)


def _write(key: str, entry: Entry, now: float) -> Transaction[None]:
    if entry.value is None:
        yield "DELETE FROM board WHERE name = $1 OR expires_at < $2", (key, now - PURGE_AFTER_S)
        return
    digest = sha256(entry.value.encode()).hexdigest()[:16]
    expires_at = FOREVER if entry.ttl_s is None else now + entry.ttl_s
    renewal = "UPDATE board SET expires_at = $3 WHERE name = $1 AND digest = $2 RETURNING 1"
    if not (yield renewal, (key, digest, expires_at)):
        yield (
            "INSERT INTO board (name, digest, expires_at, value) VALUES ($1, $2, $3, $4) ON CONFLICT (name) "
            "DO UPDATE SET digest = excluded.digest, expires_at = excluded.expires_at, value = excluded.value",
            (key, digest, expires_at, entry.value),
        )
