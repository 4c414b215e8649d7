"""Every bearer key in force, by its digest: those that the config names, and those in the store."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from hashlib import sha256

from seamreach.core.errors import ConfigError, KeyPath
from seamreach.core.secrets import Secret, SecretError
from seamreach.core.secrets.flight import Flight
from seamreach.core.store import Row, StoreError
from seamreach.governance.access.callers import Caller
from seamreach.governance.access.keys import KeyInfo, KeyStore
from seamreach.governance.access.operators import Operator

FRESH_S = 0.5
# However many unknown keys arrive, they make the store be read no more often than this.
MIN_READ_GAP_S = 0.1
PATIENCE_S = 1.0

Holder = Caller | Operator
_logger = logging.getLogger("seamreach.access")


class Keyring:
    """It is brought up to date by the requests that use it, so an idle gateway reads nothing."""

    def __init__(
        self,
        configured: Mapping[KeyPath, tuple[Secret, Holder]],
        store: KeyStore,
        holder_of: Callable[[KeyInfo], Holder | None],
    ) -> None:
        self.holders: dict[bytes, Holder] = {}
        self.stored: dict[bytes, KeyInfo] = {}
        """Revoked and expired keys too."""
        self.stale_at = 0.0
        self.store_failed = False
        self._configured = configured
        self._store = store
        self._holder_of = holder_of
        self._from_config: dict[bytes, Holder] = {}
        self._from_store: dict[bytes, Holder] = {}
        self._revision: Row = ()
        self._problems: dict[KeyPath, str] = {}
        # Apart, so that a slow Vault cannot hold up a revocation.
        self._reading_store, self._reading_config = Flight(self._read_store), Flight(self._reread_config)

    async def load(self, *, strict: bool) -> None:
        """Unless `strict`, a key that cannot be read is left out."""
        self._problems = await self._read_config()
        if strict:
            for path, problem in self._problems.items():
                raise ConfigError(problem, path)

    async def refresh(self) -> None:
        started = time.monotonic()
        await self._reading_store.join(patience_s=PATIENCE_S)
        if started >= self.stale_at:  # or else a call that waited alongside has done the rest
            await self._reading_config.join(patience_s=PATIENCE_S)
            self.stale_at = started + FRESH_S

    async def catch_up(self) -> None:
        """Returns once the store has been read again, by a read that began after this call."""
        asked_at, reading = time.monotonic(), self._reading_store
        await asyncio.sleep(max(0.0, reading.started_at + MIN_READ_GAP_S - asked_at))
        if reading.started_at < asked_at or reading.running:
            await reading.join(patience_s=PATIENCE_S)

    async def _read_store(self) -> None:
        try:
            if (revision := await self._store.revision()) == self._revision and not self.store_failed:
                return
            self.stored, self._revision, self.store_failed = await self._store.by_digest(), revision, False
        except StoreError as error:
            if not self.store_failed:
                _logger.error("the stored keys stay as they were last read: %s", error)
            self.store_failed = True
        now = time.time()
        self._from_store = {
            digest: holder
            for digest, key in self.stored.items()
            if key.state == "active" and not (key.expires_at and key.expires_at.timestamp() <= now)
            if (holder := self._holder_of(key))
        }
        self.holders = self._from_store | self._from_config

    async def _reread_config(self) -> None:
        before, self._problems = self._problems, await self._read_config()
        for path, problem in self._problems.items() - before.items():
            _logger.error("a key is out of use: %s", ConfigError(problem, path))

    async def _read_config(self) -> dict[KeyPath, str]:
        holders: dict[bytes, Holder] = {}
        owners: dict[bytes, KeyPath] = {}
        problems: dict[KeyPath, str] = {}
        for path, (secret, holder) in self._configured.items():
            try:
                key = (await secret.read()).strip()
            except SecretError as error:
                problems[path] = str(error)
                continue
            if not key or not key.isprintable():
                problems[path] = "a key must be one line of text, and not empty. `seamreach init` generates some."
            elif owners.setdefault(digest := sha256(key.encode()).digest(), path) != path:
                problems[path] = f"this is the same key as {'.'.join(map(str, owners[digest]))}. Give each its own."
                holders.pop(digest, None)  # nobody can say whose it is
            else:
                holders[digest] = holder
        if holders != self._from_config:
            self._from_config, self.holders = holders, self._from_store | holders
        return problems
