"""Looks after a worker's accounts: it answers recalls, gives back what lies idle, and forgets what is not in use."""

import asyncio
from contextlib import suppress
from time import time

from seamreach.core.store import Store, StoreError
from seamreach.governance.limits.quotas.account import Account
from seamreach.governance.limits.quotas.budgets import Budget
from seamreach.governance.limits.quotas.counters import Counter, Warn, forget_past_periods, recalled_leases

ROUND_S = 0.2
IDLE_S = 5.0
MAX_ACCOUNTS = 2_000
"""Above this, an account is given up after one idle round."""
ABANDONED_S = 3600.0
"""An estimate that nobody has settled by then counts as spent."""
PURGE_S = 3600.0


class Keeper:
    """Its task runs only while there are accounts."""

    def __init__(self, store: Store, on_warning: Warn) -> None:
        self._store = store
        self._on_warning = on_warning
        self._current: dict[tuple[Budget, str], Account] = {}
        self._watched: set[Account] = set()  # those of past periods too, until they are settled
        self._task: asyncio.Task[None] | None = None
        self._purge_at = 0.0
        self._is_closed = False

    def account(self, budget: Budget, user: str, now: float) -> Account:
        account = self._current.get((budget, user))
        if account is None or now >= account.counter.ends_at:
            account = self._current[budget, user] = Account(Counter(budget, user, now), self._store, self._on_warning)
            self.watch(account)
        account.used_at = now
        return account

    def watch(self, account: Account) -> None:
        self._watched.add(account)
        if self._task is None and not self._is_closed:
            self._task = asyncio.create_task(self._run())

    async def aclose(self) -> None:
        self._is_closed = True
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])
        await self._give_all_back()

    async def _run(self) -> None:
        try:
            while self._watched:
                await asyncio.sleep(ROUND_S)
                with suppress(StoreError):  # calls go on while their slices last, and are then refused
                    await self._make_round()
        except asyncio.CancelledError:  # as when the loop of a client that was never closed ends
            await self._give_all_back()
            raise
        finally:
            self._task = None

    async def _give_all_back(self) -> None:
        accounts, self._watched, self._current = self._watched, set(), {}
        await asyncio.gather(*(account.give_back() for account in accounts))

    async def _make_round(self) -> None:
        recalled = await recalled_leases(self._store) if any(each.is_leased for each in self._watched) else set()
        now, due = time(), []
        unused_since = now - (IDLE_S if len(self._watched) <= MAX_ACCOUNTS else ROUND_S)
        for account in [each for each in self._watched if not each.is_busy]:
            while account.holds and (oldest := next(iter(account.holds.items())))[1][1] < now - ABANDONED_S:
                del account.holds[oldest[0]]
            is_unused = account.used_at < unused_since
            is_unlisted = account.idle < 0 or (account.idle > 0 and not account.is_leased)
            is_left_over = is_unused and (account.idle > 0 or (account.is_leased and not account.holds))
            if account.lease in recalled or is_unlisted or is_left_over:
                due.append(account.give_back())
            elif is_unused and not account.holds:
                self._forget(account)
        await asyncio.gather(*due)
        if now >= self._purge_at:
            self._purge_at = now + PURGE_S
            await self._store.transact(forget_past_periods(now))

    def _forget(self, account: Account) -> None:
        self._watched.discard(account)
        key = account.counter.budget, account.counter.user
        if self._current.get(key) is account:
            del self._current[key]
