"""A budget's count in the store, which all workers share.

A worker debits a slice before it uses any of it, and notes a lease so that others can recall what lies idle. Only
the worker itself ever gives a slice back. So a crash forfeits one, and nothing is spent twice.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256

from seamreach.core.store import Row, Store, Transaction
from seamreach.governance.limits.quotas.budgets import Budget, period_around

RECALL_WAIT_S = 1.0
"""A worker that has not answered a recall by then is taken for dead, and its slice for spent."""
WARNING_PERCENT = 80
SLICES_IN_THE_REST = 10
KEPT_AFTER_END_S = 3600


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    lease: str
    returned: int
    """What the worker has not used. It is negative if calls cost more than they reserved."""
    held: int
    """What its running calls have reserved and not yet settled."""
    least: int = 0
    """Grant this much, or nothing."""
    wanted: int = 0
    """What its waiting calls add up to."""
    estimated: int = 0
    """The part of `wanted` that they will hold rather than spend."""
    spare: int = 0
    """What it would like on top, for calls yet to come."""
    recall: bool = False


@dataclass(slots=True)
class Standing:
    debited: int = 0
    drawn: float = 0.0
    """How far the pacing bucket is below full."""
    refilled_at: float = 0.0
    granted: int = 0
    held_elsewhere: int = 0
    awaits_recall: bool = False


Warn = Callable[["Counter", int], Transaction[None]]
"""Takes a counter and what it has spent, in the one transaction of a period that passes the warning mark."""


class Counter:
    """One budget, for one user and one period."""

    def __init__(self, budget: Budget, user: str, now: float) -> None:
        self.budget = budget
        self.user = user
        starts_at, self.ends_at = period_around(now, budget.scope.per, budget.scope.timezone)
        self._each_minute = budget.limit * 60 / (self.ends_at - starts_at)
        self._key = sha256(ascii((*budget.scope, user, int(starts_at))).encode()).hexdigest()[:32]

    def available(self, standing: Standing) -> int:
        left = self.budget.limit - standing.debited
        return min(left, math.floor(self.budget.burst - standing.drawn)) if self._is_paced else left

    def refills_at(self, standing: Standing, missing: int) -> float:
        """When the pacing bucket will hold `missing`."""
        minutes = math.ceil((missing + standing.drawn - self.budget.burst) / self._each_minute)
        return min(self.ends_at, standing.refilled_at + 60 * max(1, minutes))

    async def read(self, store: Store, now: float) -> Standing:
        rows = await store.fetch("SELECT debited, drawn, refilled_at FROM quotas WHERE counter = $1", (self._key,))
        return self._refilled(rows[0] if rows else (), now)

    def exchange(self, request: Request, now: float, warn: Warn) -> Transaction[Standing]:
        """Takes back what the worker returns, and grants its next slice."""
        # The idle update locks the row, which puts the workers in line.
        [(*row, warned)] = yield (
            "INSERT INTO quotas (counter, ends_at) VALUES ($1, $2) ON CONFLICT (counter) "
            "DO UPDATE SET ends_at = excluded.ends_at RETURNING debited, drawn, refilled_at, warned",
            (self._key, self.ends_at),
        )
        standing = self._refilled(tuple(row), now)
        self._debit(standing, -request.returned)
        mark = -(-self.budget.limit * WARNING_PERCENT // 100)
        needed = spare = 0
        if request.least and (available := self.available(standing)) >= request.least:
            needed = min(available, max(request.least, request.wanted))
            spare = min(request.spare, (available - needed) // SLICES_IN_THE_REST)
            if (below_mark := mark - 1 - standing.debited - needed) >= 0:
                spare = min(spare, below_mark)  # so that the call that reaches the mark comes here
            standing.granted = needed + spare
            self._debit(standing, standing.granted)

        held = request.held + min(needed, request.estimated)
        yield from self._update_leases(request, standing, held, now)
        spent = standing.debited - spare - held - standing.held_elsewhere
        if not warned and spent >= mark > 0:
            warned = 1
            yield from warn(self, spent)
        yield (
            "UPDATE quotas SET debited = $2, drawn = $3, refilled_at = $4, warned = $5 WHERE counter = $1",
            (self._key, standing.debited, standing.drawn, standing.refilled_at, warned),
        )
        return standing

    @property
    def _is_paced(self) -> bool:
        return self.budget.burst < self.budget.limit

    def _refilled(self, row: Row, now: float) -> Standing:
        standing = Standing(*row)
        minutes = max(0.0, (now - standing.refilled_at) // 60)
        standing.drawn = max(0.0, standing.drawn - minutes * self._each_minute)
        standing.refilled_at = standing.refilled_at + minutes * 60 if standing.drawn else now
        return standing

    def _debit(self, standing: Standing, amount: int) -> None:
        standing.debited += amount
        standing.drawn = max(0.0, standing.drawn + amount) if self._is_paced else 0.0

    def _update_leases(self, request: Request, standing: Standing, held: int, now: float) -> Transaction[None]:
        own = self._key, request.lease
        yield "DELETE FROM quota_leases WHERE counter = $1 AND lease = $2", own
        if request.recall and not standing.granted:
            yield "UPDATE quota_leases SET recalled_at = $2 WHERE counter = $1 AND recalled_at IS NULL", (own[0], now)
        for other_held, recalled_at in (yield "SELECT held, recalled_at FROM quota_leases WHERE counter = $1", own[:1]):
            if recalled_at is None or now - recalled_at < RECALL_WAIT_S:
                standing.held_elsewhere += other_held
                standing.awaits_recall |= recalled_at is not None
        if standing.granted or held:
            yield (
                "INSERT INTO quota_leases (counter, lease, ends_at, held) VALUES ($1, $2, $3, $4)",
                (*own, self.ends_at, held),
            )


async def recalled_leases(store: Store) -> set[str]:
    return {lease for (lease,) in await store.fetch("SELECT lease FROM quota_leases WHERE recalled_at IS NOT NULL")}


def forget_past_periods(now: float) -> Transaction[None]:
    for table in ("quotas", "quota_leases"):
        yield f"DELETE FROM {table} WHERE ends_at < $1", (now - KEPT_AFTER_END_S,)
