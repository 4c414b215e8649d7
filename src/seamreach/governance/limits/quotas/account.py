"""One worker's slice of one counter. Calls draw on it in memory, and wait for the store only when it runs out."""

import asyncio
from contextlib import suppress
from secrets import token_hex
from time import monotonic, time

from seamreach.core.store import Store, StoreError
from seamreach.governance.limits.quotas.counters import RECALL_WAIT_S, Counter, Request, Standing, Warn
from seamreach.governance.limits.quotas.refusals import BudgetExhausted, refusal

SLICE_S = 1.0
"""Slices grow until one lasts about this long, which is also about what a crash forfeits."""
RECALL_POLL_S = 0.05
REFUSAL_STANDS_S = 0.25
"""A flood of refused calls asks the store no more often than this."""


class Account:
    def __init__(self, counter: Counter, store: Store, on_warning: Warn) -> None:
        self.counter = counter
        self.lease = token_hex(8)
        self.idle = 0
        """Debited in the store, and not yet used."""
        self.holds: dict[object, tuple[int, float]] = {}
        """The amount and time of each estimate that has not been settled."""
        self.used_at = 0.0
        self.is_leased = False
        self._store = store
        self._on_warning = on_warning
        self._exchanging: asyncio.Task[None] | None = None
        self._wanted = self._estimated = self._spare = 0
        self._refilled_at = self._refused_at = float("-inf")
        self._shortage: Standing | None = None

    @property
    def is_busy(self) -> bool:
        return self._wanted > 0 or (self._exchanging is not None and not self._exchanging.done())

    @property
    def held(self) -> int:
        return sum(amount for amount, _ in self.holds.values())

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
        if not self._fits(standing := await self.counter.read(self._store, time()), amount):
            raise self._refusal(standing, amount)

    async def give_back(self) -> None:
        """Returns what is idle, pays what is owed, and tells the other workers what is held."""
        with suppress(StoreError):
            while self._exchanging is not None and not self._exchanging.done():
                await asyncio.wait([self._exchanging])
            if self.idle or self.is_leased:
                await asyncio.shield(self._start(0))

    def _fits(self, standing: Standing, amount: int) -> bool:
        return self.counter.available(standing) + self.idle >= amount

    def _refusal(self, standing: Standing, amount: int) -> BudgetExhausted:
        return refusal(self.counter, standing, amount=amount, idle=self.idle, held=self.held, now=time())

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
        standing = await self._exchange(least, recall=True)
        give_up_at = monotonic() + RECALL_WAIT_S
        while not standing.granted and standing.awaits_recall and monotonic() < give_up_at:
            await asyncio.sleep(RECALL_POLL_S)
            standing = await self._exchange(least, recall=False)
        if not standing.granted:
            self._shortage, self._refused_at = standing, monotonic()

    async def _exchange(self, least: int, *, recall: bool) -> Standing:
        request = Request(
            lease=self.lease, returned=self.idle, held=self.held, least=least, wanted=self._wanted,
            estimated=self._estimated, spare=self._spare, recall=recall,
        )  # fmt: skip
        self.idle = 0
        try:
            standing = await self._store.transact(self.counter.exchange(request, time(), self._on_warning))
        except StoreError:
            # It may have been committed all the same. So a debt is still owed, and a slice is not used again.
            self.idle += min(0, request.returned)
            raise
        self.idle += standing.granted
        self.is_leased = bool(standing.granted or request.held)
        return standing
