"""The cluster state: live keys and values that all workers share, such as who is up and which breakers are open.

Reading it is a look-up in memory. Writing takes effect here at once, and reaches the others within a second. While
the others cannot be reached, the state stays as it last was, and what was written is sent when they can.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from math import inf
from time import monotonic
from typing import NamedTuple

from seamreach.core.store import Store, StoreError, Transaction

POLL_S = 0.25
FOREVER = 1e18
PURGE_AFTER_S = 3600
RETRY_S = 0.5
CLOSING_S = 2.0
RECOVERY_S = 3.0
"""After an outage, entries that seem to have expired are kept this long, for their writers to send them again."""

Listener = Callable[[str, str | None], None]
"""Takes a key, and its new value or None."""

_logger = logging.getLogger("seamreach.board")


class StateEntry(NamedTuple):
    """A value as this worker wrote it, with its time to live. A value of None removes the key."""

    value: str | None
    ttl_s: float | None
    expires_at: float


class ClusterState:
    """This worker's copy of the cluster state, which stays idle until it is first written or followed.

    A subclass implements `_send` and `_receive` for the place where the state is kept.
    """

    def __init__(self) -> None:
        self.problem: str | None = None
        """Why the others cannot be reached, while that lasts."""
        self._values: dict[str, str] = {}
        self._listeners: list[tuple[str, Listener]] = []
        self._own: dict[str, StateEntry] = {}
        self._unsent: dict[str, StateEntry] = {}
        self._sent_since_read: set[str] = set()
        """A read that began before these were sent may not have them."""
        self._written = asyncio.Event()
        self._loaded = asyncio.Event()
        self._keep_until = 0.0
        self._has_kept = self._cannot_send = False
        self._tasks: list[asyncio.Task[None]] = []

    def get(self, key: str) -> str | None:
        return self._values.get(key)

    def under(self, prefix: str) -> dict[str, str]:
        return {key: value for key, value in self._values.items() if key.startswith(prefix)}

    def follow(self, prefix: str, listener: Listener) -> Callable[[], None]:
        """Calls `listener` for each key under `prefix` now, and then on each change. Returns a function to stop."""
        self._listeners.append(pair := (prefix, listener))
        for key, value in self.under(prefix).items():
            listener(key, value)
        self._start()
        return lambda: self._listeners.remove(pair)

    def put(self, key: str, value: str | None, *, ttl_s: float | None = None) -> None:
        """Sets a key, or removes it if `value` is None. Putting the same value again only renews it."""
        entry = self._unsent[key] = StateEntry(value, ttl_s, inf if ttl_s is None else monotonic() + ttl_s)
        self._own.pop(key, None)
        if value is not None and ttl_s is not None:
            self._own[key] = entry
        self._set(key, value)
        self._written.set()
        self._start()

    async def loaded(self) -> None:
        """Returns once the state has been read, or has proved out of reach."""
        self._start()
        await self._loaded.wait()

    async def flush(self) -> None:
        """Returns once the others can see what has been written here. Raises `StoreError`."""
        for key, entry in list(self._unsent.items()):
            if entry.expires_at > monotonic():
                await self._send(key, entry)
                self._sent_since_read.add(key)
            if self._unsent.get(key) is entry:
                del self._unsent[key]

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*(task for task in self._tasks if not task.done()), return_exceptions=True)
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(CLOSING_S):
                await self.flush()

    async def _send(self, key: str, entry: StateEntry) -> None:
        raise NotImplementedError

    async def _receive(self) -> None:
        """Reads every key for `_replace`, and may go on to `_hear` changes. It is called again whenever it ends."""
        raise NotImplementedError

    def _replace(self, values: dict[str, str]) -> None:
        if self.problem is not None and not self._cannot_send:
            _logger.warning("the cluster state can be reached again")
            self.problem, self._keep_until = None, monotonic() + RECOVERY_S
            self._unsent = self._own | self._unsent
            self._written.set()
        self._has_kept = False
        for key in (self._values.keys() | values.keys()) - self._sent_since_read:
            self._hear(key, values.get(key))
        self._loaded.set()

    def _hear(self, key: str, value: str | None) -> None:
        if value is None and monotonic() < self._keep_until:
            self._has_kept = True
        elif key not in self._unsent:
            self._set(key, value)

    @property
    def _must_read_again(self) -> bool:
        return bool(self.problem and not self._cannot_send) or (self._has_kept and monotonic() >= self._keep_until)

    def _note(self, error: StoreError) -> None:
        if self.problem is None:
            _logger.warning("the cluster state is out of reach, so its last copy stays in use: %s", error)
        self.problem, self._keep_until = str(error), inf

    def _set(self, key: str, value: str | None) -> None:
        if self._values.get(key) == value:
            return
        if value is None:
            del self._values[key]
            self._own.pop(key, None)
        else:
            self._values[key] = value
        for prefix, listener in list(self._listeners):
            if key.startswith(prefix):
                try:
                    listener(key, value)
                except Exception:
                    _logger.exception("the entry %s cannot be used", key)

    def _start(self) -> None:
        if not self._tasks:
            self._tasks = [asyncio.create_task(work()) for work in (self._keep_sending, self._keep_receiving)]

    async def _keep_sending(self) -> None:
        while await self._written.wait():
            self._written.clear()
            try:
                await self.flush()
                self._cannot_send = False
            except StoreError as error:
                self._cannot_send = True
                self._note(error)
                self._written.set()
                await asyncio.sleep(RETRY_S)

    async def _keep_receiving(self) -> None:
        while True:
            self._sent_since_read.clear()
            try:
                await self._receive()
            except StoreError as error:
                self._note(error)
                self._loaded.set()
                await asyncio.sleep(RETRY_S)


class PolledClusterState(ClusterState):
    """The cluster state in the store's `board` table, which every worker polls."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._known: dict[str, tuple[str, str]] = {}
        """By key: a digest and its value, so that a value is fetched only when it has changed."""

    async def _send(self, key: str, entry: StateEntry) -> None:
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


def _write(key: str, entry: StateEntry, now: float) -> Transaction[None]:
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
