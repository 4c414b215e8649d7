"""A budget's count in the store, which all workers share. Amounts are whole calls, or billionths of a dollar.

A worker debits a slice of the budget before it uses any of it, and notes a lease so that other workers can recall
what lies idle. Only the worker itself ever gives a slice back. So a crash forfeits one slice, and nothing is spent
twice.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Literal, NamedTuple

from seamreach.core.config.values import time_zone
from seamreach.core.store import Row, Store, Transaction
from seamreach.governance.limits.settings import BudgetSettings, Period

UNITS_PER_USD = 10**9
LEAST_DEFAULT_BURST = 100
RECALL_WAIT_S = 1.0
"""A worker that has not answered a recall by then is taken for dead, and its slice for spent."""
WARNING_PERCENT = 80
SLICES_IN_THE_REST = 10
KEPT_AFTER_END_S = 3600


class Scope(NamedTuple):
    """What a budget counts. Its size and its place in the config are left out, so editing those keeps the count.

    The stored key of a counter is a hash of these fields, in this order: changing them resets every budget.
    """

    tenant: str
    agent: str
    actions: tuple[str, ...]
    models: tuple[str, ...]
    unit: Literal["calls", "usd"]
    per: Period
    timezone: str
    each: str


class Budget(NamedTuple):
    """One limit on calls or dollars. A config entry that has both becomes two budgets."""

    scope: Scope
    limit: int
    burst: int
    """The size of the pacing bucket. A budget that is not paced has its limit here."""

    def number(self, amount: int) -> float:
        return amount if self.scope.unit == "calls" else amount / UNITS_PER_USD

    def words(self, amount: int) -> str:
        if self.scope.unit == "calls":
            return f"{amount:,} call{'' if amount == 1 else 's'}"
        dollars, _, fraction = f"{self.number(amount):,.6f}".partition(".")
        return f"${dollars}.{fraction.rstrip('0'):0<2}"

    def __str__(self) -> str:
        scope = self.scope
        covered = " and ".join(
            f"{kind} {', '.join(patterns)}"
            for kind, patterns in (("actions", scope.actions), ("models", scope.models))
            if patterns
        )
        whose = " for each user" if scope.each == "user" else ""
        return f'the budget of agent "{scope.agent}" for {covered} ({self.words(self.limit)} per {scope.per}{whose})'


def budgets_of(agent: str, tenant: str, settings: Iterable[BudgetSettings]) -> list[Budget]:
    """Budgets that count the same thing, as an agent's and its role's may, become the strictest of them."""
    budgets: dict[Scope, Budget] = {}
    for written in settings:
        for budget in _split_by_unit(agent, tenant, written):
            other = budgets.get(budget.scope, budget)
            budgets[budget.scope] = Budget(budget.scope, min(budget.limit, other.limit), min(budget.burst, other.burst))
    return list(budgets.values())


def period_around(moment: float, per: Period, timezone: str) -> tuple[float, float]:
    """The start and end of the calendar period that holds `moment`. A week starts on Monday."""
    local = datetime.fromtimestamp(int(moment), time_zone(timezone))
    if per == "minute":
        return (start := int(moment) - local.second), start + 60
    if per == "hour":
        return (start := int(moment) - local.second - 60 * local.minute), start + 3600
    first = local.replace(hour=0, minute=0, second=0, fold=0)
    if per == "month":
        first = first.replace(day=1)
        return first.timestamp(), (first + timedelta(days=31)).replace(day=1).timestamp()
    if per == "week":
        first -= timedelta(days=first.weekday())
    return first.timestamp(), (first + timedelta(days=7 if per == "week" else 1)).timestamp()


def _split_by_unit(agent: str, tenant: str, written: BudgetSettings) -> Iterator[Budget]:
    actions, models = tuple(sorted(set(written.actions))), tuple(sorted(set(written.models)))
    scope = Scope(tenant, agent, actions, models, "calls", written.per, written.timezone, written.each)
    if (calls := written.calls) is not None:
        default_burst = max(LEAST_DEFAULT_BURST, calls // 10) if written.per in ("week", "month") else calls
        yield Budget(scope, calls, min(calls, written.burst or default_burst))
    if written.usd is not None:
        limit = round(written.usd * UNITS_PER_USD)
        yield Budget(scope._replace(unit="usd"), limit, limit)


@dataclass(frozen=True, slots=True, kw_only=True)
class LeaseRequest:
    """What a worker gives back to a counter, and what it asks for, in one transaction."""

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
class Balance:
    """The state of a counter after a transaction, and the slice that the transaction granted."""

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
    """The stored count of one budget, for one user and one period."""

    def __init__(self, budget: Budget, user: str, now: float) -> None:
        self.budget = budget
        self.user = user
        starts_at, self.ends_at = period_around(now, budget.scope.per, budget.scope.timezone)
        self._each_minute = budget.limit * 60 / (self.ends_at - starts_at)
        self._key = sha256(ascii((*budget.scope, user, int(starts_at))).encode()).hexdigest()[:32]

    def available(self, balance: Balance) -> int:
        left = self.budget.limit - balance.debited
        return min(left, math.floor(self.budget.burst - balance.drawn)) if self._is_paced else left

    def refills_at(self, balance: Balance, missing: int) -> float:
        """When the pacing bucket will hold `missing`."""
        minutes = math.ceil((missing + balance.drawn - self.budget.burst) / self._each_minute)
        return min(self.ends_at, balance.refilled_at + 60 * max(1, minutes))

    async def read(self, store: Store, now: float) -> Balance:
        rows = await store.fetch("SELECT debited, drawn, refilled_at FROM quotas WHERE counter = $1", (self._key,))
        return self._refilled(rows[0] if rows else (), now)

    def exchange(self, request: LeaseRequest, now: float, warn: Warn) -> Transaction[Balance]:
        """Takes back what the worker returns, and grants its next slice."""
        # The idle update locks the row, which puts the workers in line.
        [(*row, warned)] = yield (
            "INSERT INTO quotas (counter, ends_at) VALUES ($1, $2) ON CONFLICT (counter) "
            "DO UPDATE SET ends_at = excluded.ends_at RETURNING debited, drawn, refilled_at, warned",
            (self._key, self.ends_at),
        )
        balance = self._refilled(tuple(row), now)
        self._debit(balance, -request.returned)
        mark = -(-self.budget.limit * WARNING_PERCENT // 100)
        needed = spare = 0
        if request.least and (available := self.available(balance)) >= request.least:
            needed = min(available, max(request.least, request.wanted))
            spare = min(request.spare, (available - needed) // SLICES_IN_THE_REST)
            if (below_mark := mark - 1 - balance.debited - needed) >= 0:
                spare = min(spare, below_mark)  # so that the call that reaches the mark comes here
            balance.granted = needed + spare
            self._debit(balance, balance.granted)

        held = request.held + min(needed, request.estimated)
        yield from self._update_leases(request, balance, held, now)
        spent = balance.debited - spare - held - balance.held_elsewhere
        if not warned and spent >= mark > 0:
            warned = 1
            yield from warn(self, spent)
        yield (
            "UPDATE quotas SET debited = $2, drawn = $3, refilled_at = $4, warned = $5 WHERE counter = $1",
            (self._key, balance.debited, balance.drawn, balance.refilled_at, warned),
        )
        return balance

    @property
    def _is_paced(self) -> bool:
        return self.budget.burst < self.budget.limit

    def _refilled(self, row: Row, now: float) -> Balance:
        balance = Balance(*row)
        minutes = max(0.0, (now - balance.refilled_at) // 60)
        balance.drawn = max(0.0, balance.drawn - minutes * self._each_minute)
        balance.refilled_at = balance.refilled_at + minutes * 60 if balance.drawn else now
        return balance

    def _debit(self, balance: Balance, amount: int) -> None:
        balance.debited += amount
        balance.drawn = max(0.0, balance.drawn + amount) if self._is_paced else 0.0

    def _update_leases(self, request: LeaseRequest, balance: Balance, held: int, now: float) -> Transaction[None]:
        own = self._key, request.lease
        yield "DELETE FROM quota_leases WHERE counter = $1 AND lease = $2", own
        if request.recall and not balance.granted:
            yield "UPDATE quota_leases SET recalled_at = $2 WHERE counter = $1 AND recalled_at IS NULL", (own[0], now)
        for other_held, recalled_at in (yield "SELECT held, recalled_at FROM quota_leases WHERE counter = $1", own[:1]):
            if recalled_at is None or now - recalled_at < RECALL_WAIT_S:
                balance.held_elsewhere += other_held
                balance.awaits_recall |= recalled_at is not None
        if balance.granted or held:
            yield (
                "INSERT INTO quota_leases (counter, lease, ends_at, held) VALUES ($1, $2, $3, $4)",
                (*own, self.ends_at, held),
            )


async def recalled_leases(store: Store) -> set[str]:
    return {lease for (lease,) in await store.fetch("SELECT lease FROM quota_leases WHERE recalled_at IS NOT NULL")}


def forget_past_periods(now: float) -> Transaction[None]:
    for table in ("quotas", "quota_leases"):
        yield f"DELETE FROM {table} WHERE ends_at < $1", (now - KEPT_AFTER_END_S,)
