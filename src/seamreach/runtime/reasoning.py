"""The database's part in replay state: the key for tokens, and tokens that await a conversation's next turn."""

import asyncio
import logging
import math
from collections.abc import Sequence
from secrets import token_hex
from time import monotonic, time
from typing import NamedTuple

from seamreach.core.store import Store, StoreError, Transaction
from seamreach.core.store.statements import one, prune

KEPT_S = 6 * 3600
SWEEP_S = 600
EMPTY_FOR_S = 0.1
"""How long a worker trusts a reading that an owner has no rows. Storing an owner's first row waits this long."""
MAX_OWNERS = 10_000
DIGESTS_A_QUERY = 500

_PUT = (
    "INSERT INTO reasoning (digest, owner, sealed, expires_at) VALUES ($1, $2, $3, $4) "
    "ON CONFLICT (digest) DO UPDATE SET sealed = excluded.sealed, expires_at = excluded.expires_at"
)
_logger = logging.getLogger("seamreach.server")


class _Seen(NamedTuple):
    """When a worker learned of an owner's rows (on the monotonic clock), and when the last of them expires."""

    at: float
    expires_at: float


class ReplayStore:
    """Keeps a gateway's replay tokens for a few hours. An owner with none costs only a few reads a second."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._secret: bytes | None = None
        self._seen: dict[str, _Seen] = {}
        self._looking: dict[str, tuple[float, asyncio.Task[bool]]] = {}
        self._sweeping: asyncio.Task[None] | None = None

    async def secret(self) -> bytes:
        if self._secret is None:
            self._secret = await self._store.transact(_shared_secret())
        return self._secret

    async def has_any(self, owner: str) -> bool:
        seen, now = self._seen.get(owner), monotonic()
        if seen and (seen.expires_at >= time() or now - seen.at <= EMPTY_FOR_S):
            return seen.expires_at >= time()
        began, looking = self._looking.get(owner, (-math.inf, None))
        if looking is None or now - began > EMPTY_FOR_S:  # Calls that come together share one read.
            looking = asyncio.create_task(self._look(owner, now))
            self._looking[owner] = (now, looking)
        return await asyncio.shield(looking)

    async def get(self, digests: Sequence[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for start in range(0, len(digests), DIGESTS_A_QUERY):
            some = digests[start : start + DIGESTS_A_QUERY]
            places = ", ".join([f"${number}" for number in range(2, len(some) + 2)])
            query = f"SELECT digest, sealed FROM reasoning WHERE expires_at > $1 AND digest IN ({places})"
            found.update(await self._store.fetch(query, (time(), *some)))
        return found

    async def put(self, owner: str, digest: str, token: str) -> None:
        """Stores a token, and returns once every worker would find it."""
        self._sweeping = self._sweeping or asyncio.create_task(self._sweep())
        expires_at = time() + KEPT_S
        await self._store.transact(one(_PUT, (digest, owner, token, expires_at)))
        seen = self._seen.get(owner)
        since = seen.at if seen and seen.expires_at >= time() else monotonic()
        self._note(owner, _Seen(since, expires_at))
        if (left_s := since + EMPTY_FOR_S - monotonic()) > 0:
            await asyncio.sleep(left_s)

    async def aclose(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()
            await asyncio.wait([self._sweeping])

    async def _look(self, owner: str, began: float) -> bool:
        self._sweeping = self._sweeping or asyncio.create_task(self._sweep())
        try:
            rows = await self._store.fetch("SELECT max(expires_at) FROM reasoning WHERE owner = $1", (owner,))
        finally:
            self._looking.pop(owner, None)
        if (seen := self._seen.get(owner)) and seen.expires_at >= time():  # A row was stored meanwhile.
            return True
        until = rows[0][0] or -math.inf
        # A row may have come during the query, so an empty result dates from the query's start.
        self._note(owner, _Seen(began if until < time() else monotonic(), until))
        return until >= time()

    def _note(self, owner: str, seen: _Seen) -> None:
        if len(self._seen) >= MAX_OWNERS:  # There is no bound on the number of OIDC callers.
            self._seen.clear()
        self._seen[owner] = seen

    async def _sweep(self) -> None:
        while True:
            try:
                await prune(self._store, "reasoning", "expires_at", before=time())
            except StoreError as error:
                _logger.error("expired reasoning could not be removed, and will be tried again: %s", error)
            await asyncio.sleep(SWEEP_S)


def _shared_secret() -> Transaction[bytes]:
    yield "INSERT INTO sealing_keys (purpose, secret) VALUES ('reasoning', $1) ON CONFLICT DO NOTHING", (token_hex(32),)
    rows = yield "SELECT secret FROM sealing_keys WHERE purpose = 'reasoning'", ()
    return bytes.fromhex(rows[0][0])
