"""The slices of budgets that this worker has leased from the store, so that a call rarely waits for the store."""

import asyncio
import math
from contextlib import suppress
from datetime import datetime
from secrets import token_hex
from time import monotonic, time
from typing import Any

from seamreach.core.config.values import time_zone
from seamreach.core.errors import SeamreachError
from seamreach.core.store import Store, StoreError
from seamreach.governance.budgets.counters import (
    RECALL_WAIT_S,
    Balance,
    Budget,
    Counter,
    LeaseRequest,
    Warn,
    forget_past_periods,
    recalled_leases,
)

HELD_RETRY_S = 1.0
SLICE_S = 1.0
"""Slices grow until one lasts about this long, which is also about what a crash forfeits."""
RECALL_POLL_S = 0.05
REFUSAL_STANDS_S = 0.25
"""A flood of refused calls asks the store no more often than this."""
ROUND_S = 0.2
IDLE_S = 5.0
MAX_LEASES = 2_000
"""Above this, a lease is given up after one idle round."""
ABANDONED_S = 3600.0
"""An estimate that nobody has settled by then counts as spent."""
PURGE_S = 3600.0


class BudgetExhausted(SeamreachError):
    """A call does not fit in one of its budgets.

    `details["reason"]` is `spent`, `held`, `paced` or `too_large`. Waiting helps with all but the last.
    """

    def __init__(self, message: str, retry_after_ms: int | None, details: dict[str, Any]) -> None:
        super().__init__(message)
        self.retry_after_ms = retry_after_ms
        self.details = details


class Unpriced(SeamreachError):
    """A dollar budget covers a call whose price nobody knows. Whoever catches this says how to set one."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(f"it has no price, so it cannot be counted against {budget}")


def refusal(counter: Counter, balance: Balance, *, amount: int, idle: int, held: int, now: float) -> BudgetExhausted:
    budget, held = counter.budget, held + balance.held_elsewhere
    spent = max(0, balance.debited - idle - held)
    remaining = max(0, budget.limit - spent - held)
    wait_s: float | None
    if amount > budget.limit:
        reason, wait_s, advice = "too_large", None, "It would never fit. Ask for less, or ask an operator for more."
    elif spent + amount > budget.limit:
        reason, wait_s, advice = "spent", counter.ends_at - now, f"The budget starts again at {_end(counter)}."
    elif amount > remaining:
        reason, wait_s, advice = "held", HELD_RETRY_S, "Try again when those calls have finished."
    else:
        reason, wait_s = "paced", counter.refills_at(balance, amount - idle) - now
        advice = f"It is paced to bursts of {budget.words(budget.burst)}. Try again in {math.ceil(wait_s):,} s."
    cost = "" if budget.scope.unit == "calls" else f", at up to {budget.words(amount)},"
    holding = f", held by running calls: {budget.words(held)}" if held else ""
    details = {"reason": reason, **details_of(counter, spent)}
    details |= {"held": budget.number(held), "remaining": budget.number(remaining)}
    if counter.user:
        details["user"] = counter.user
    return BudgetExhausted(
        f"This call{cost} does not fit in {budget}. "
        f"Spent: {budget.words(spent)}{holding}, remaining: {budget.words(remaining)}. {advice}",
        None if wait_s is None else max(1, math.ceil(wait_s * 1000)),
        details,
    )


def details_of(counter: Counter, spent: int) -> dict[str, Any]:
    budget = counter.budget
    return {
        "unit": budget.scope.unit,
        "limit": budget.number(budget.limit),
        "per": budget.scope.per,
        "spent": budget.number(spent),
        "resets_at": _end(counter),
    }


def _end(counter: Counter) -> str:
    return datetime.fromtimestamp(counter.ends_at, time_zone(counter.budget.scope.timezone)).isoformat()


class BudgetLease:
    """This worker's slice of one counter. Calls draw on it in memory, and wait for the store only when it runs out."""

    def __init__(self, counter: Counter, store: Store, on_warning: Warn) -> None:
        self.counter = counter
        self.id = token_hex(8)
        self.idle = 0
        """Debited in the store, and not yet used."""
        self.estimates: dict[object, tuple[int, float]] = {}
        """The amount and time of each estimate that has not been settled."""
        self.used_at = 0.0
        self.is_leased = False
        self._store = store
        self._on_warning = on_warning
        self._exchanging: asyncio.Task[None] | None = None
        self._wanted = self._estimated = self._spare = 0
        self._refilled_at = self._refused_at = float("-inf")
        self._shortage: Balance | None = None

    @property
    def is_busy(self) -> bool:
        return self._wanted > 0 or (self._exchanging is not None and not self._exchanging.done())

    @property
    def held(self) -> int:
        return sum(amount for amount, _ in self.estimates.values())

    async def refill(self, amount: int, *, is_estimate: bool) -> None:
        """Returns once `amount` is idle. Calls that wait together share one trip to the store."""
        is_fresh = monotonic() - self._refused_at < REFUSAL_STANDS_S
        self._wanted += amount
        self._estimated += amount * is_estimate
        try:
            while self.idle < amount:
                if is_fresh and self._shortage and not self._fits(self._shortage, amount):
                    raise self._refusal(self._shortage, amount)
                if self._exchanging is None or self._exchanging.done():
                    self._start(amount)
                assert self._exchanging is not None
                await asyncio.shield(self._exchanging)  # what the store has granted must arrive, whoever leaves
                is_fresh = True
        finally:
            self._wanted -= amount
            self._estimated -= amount * is_estimate

    async def check(self, amount: int) -> None:
        """Refuses as `refill` would, and takes nothing."""
        if not self._fits(balance := await self.counter.read(self._store, time()), amount):
            raise self._refusal(balance, amount)

    async def give_back(self) -> None:
        """Returns what is idle, pays what is owed, and tells the other workers what is held."""
        with suppress(StoreError):
            while self._exchanging is not None and not self._exchanging.done():
                await asyncio.wait([self._exchanging])
            if self.idle or self.is_leased:
                await asyncio.shield(self._start(0))

    def _fits(self, balance: Balance, amount: int) -> bool:
        return self.counter.available(balance) + self.idle >= amount

    def _refusal(self, balance: Balance, amount: int) -> BudgetExhausted:
        return refusal(self.counter, balance, amount=amount, idle=self.idle, held=self.held, now=time())

    def _start(self, least: int) -> asyncio.Task[None]:
        task = self._exchanging = asyncio.create_task(self._obtain(least))
        task.add_done_callback(lambda task: task.cancelled() or task.exception())  # its waiters may all have left
        return task

    async def _obtain(self, least: int) -> None:
        started, self._shortage = monotonic(), None
        if not least:
            await self._exchange(0, recall=False)
            return
        self._spare = max(least, self._spare * 2) if started - self._refilled_at < SLICE_S else self._spare // 2
        self._spare, self._refilled_at = min(self._spare, self.counter.budget.limit), started
        balance = await self._exchange(least, recall=True)
        give_up_at = monotonic() + RECALL_WAIT_S
        while not balance.granted and balance.awaits_recall and monotonic() < give_up_at:
            await asyncio.sleep(RECALL_POLL_S)
            balance = await self._exchange(least, recall=False)
        if not balance.granted:
            self._shortage, self._refused_at = balance, monotonic()

    async def _exchange(self, least: int, *, recall: bool) -> Balance:
        request = LeaseRequest(
            lease=self.id, returned=self.idle, held=self.held, least=least, wanted=self._wanted,
            estimated=self._estimated, spare=self._spare, recall=recall,
        )  # fmt: skip
        self.idle = 0
        try:
            balance = await self._store.transact(self.counter.exchange(request, time(), self._on_warning))
        except StoreError:
            # It may have been committed all the same. So a debt is still owed, and a slice is not used again.
            self.idle += min(0, request.returned)
            raise
        self.idle += balance.granted
        self.is_leased = bool(balance.granted or request.held)
        return balance


class LeaseManager:
    """Holds this worker's leases.

    While there are any, a task answers other workers' recalls, gives back what lies idle, and forgets unused leases.
    """

    def __init__(self, store: Store, on_warning: Warn) -> None:
        self._store = store
        self._on_warning = on_warning
        self._current: dict[tuple[Budget, str], BudgetLease] = {}
        self._watched: set[BudgetLease] = set()  # those of past periods too, until they are settled
        self._task: asyncio.Task[None] | None = None
        self._purge_at = 0.0
        self._is_closed = False

    def lease(self, budget: Budget, user: str, now: float) -> BudgetLease:
        lease = self._current.get((budget, user))
        if lease is None or now >= lease.counter.ends_at:
            lease = self._current[budget, user] = BudgetLease(Counter(budget, user, now), self._store, self._on_warning)
            self.watch(lease)
        lease.used_at = now
        return lease

    def watch(self, lease: BudgetLease) -> None:
        self._watched.add(lease)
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
        leases, self._watched, self._current = self._watched, set(), {}
        await asyncio.gather(*(lease.give_back() for lease in leases))

    async def _make_round(self) -> None:
        recalled = await recalled_leases(self._store) if any(each.is_leased for each in self._watched) else set()
        now, due = time(), []
        unused_since = now - (IDLE_S if len(self._watched) <= MAX_LEASES else ROUND_S)
        for lease in [each for each in self._watched if not each.is_busy]:
            while lease.estimates and (oldest := next(iter(lease.estimates.items())))[1][1] < now - ABANDONED_S:
                del lease.estimates[oldest[0]]
            is_unused = lease.used_at < unused_since
            is_unlisted = lease.idle < 0 or (lease.idle > 0 and not lease.is_leased)
            is_left_over = is_unused and (lease.idle > 0 or (lease.is_leased and not lease.estimates))
            if lease.id in recalled or is_unlisted or is_left_over:
                due.append(lease.give_back())
            elif is_unused and not lease.estimates:
                self._forget(lease)
        await asyncio.gather(*due)
        if now >= self._purge_at:
            self._purge_at = now + PURGE_S
            await self._store.transact(forget_past_periods(now))

    def _forget(self, lease: BudgetLease) -> None:
        self._watched.discard(lease)
        key = lease.counter.budget, lease.counter.user
        if self._current.get(key) is lease:
            del self._current[key]
