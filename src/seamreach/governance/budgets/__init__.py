"""Budgets that hold across concurrent calls, workers and crashes.

A call is reserved in every budget that covers it, or in none, and the reservation is settled when the call ends.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Sequence
from time import monotonic, time
from typing import Literal

from seamreach.core.config import Patterns
from seamreach.core.store import Store, Transaction
from seamreach.governance.budgets.counters import UNITS_PER_USD, Budget, Counter, budgets_of
from seamreach.governance.budgets.leases import BudgetLease, LeaseManager, Unpriced, details_of
from seamreach.governance.limits.settings import BudgetSettings


class Reservation:
    """What one call has taken from its budgets. End it on every path; only the first `settle` or `release` counts."""

    __slots__ = ("_leases", "parts")

    def __init__(self, leases: LeaseManager) -> None:
        self._leases = leases
        self.parts: list[tuple[BudgetLease, int]] = []

    def settle(self, *, usd: float | None = None) -> None:
        """The call was sent, and cost `usd`. Where that is not known, it is charged all that it reserved."""
        for lease, amount in self.parts:
            lease.estimates.pop(self, None)
            if usd is not None and lease.counter.budget.scope.unit == "usd":
                lease.idle += amount - _units(usd)
                self._leases.watch(lease)
        self.parts.clear()

    def release(self) -> None:
        """The call was never sent, so it uses up nothing."""
        for lease, amount in self.parts:
            lease.estimates.pop(self, None)
            lease.idle += amount
            self._leases.watch(lease)
        self.parts.clear()


class BudgetSet:
    """The budgets of one agent that cover one action or model."""

    def __init__(self, budgets: list[Budget], leases: LeaseManager, *, estimates: bool) -> None:
        self._budgets = budgets
        self._leases = leases
        self._estimates = estimates
        self.counts_dollars = any(budget.scope.unit == "usd" for budget in budgets)
        """Whether `reserve` needs `usd`."""

    async def reserve(
        self, *, user: str | None = None, usd: float | None = None, deadline: float = math.inf
    ) -> Reservation:
        """`usd` is an action's price, or the most that a model call can cost. Calls with no `user` count as one user.

        Raises `BudgetExhausted` or `Unpriced`. It fails closed: with `StoreError`, or with `TimeoutError` at
        `deadline`, which is on the clock of `time.monotonic`.
        """
        reservation = Reservation(self._leases)
        try:
            for budget in self._budgets:
                now, scope = time(), budget.scope
                amount = _amount(budget, usd)
                lease = self._leases.lease(budget, user if user and scope.each == "user" else "", now)
                is_estimate = self._estimates and scope.unit == "usd"
                if amount and lease.idle < amount:
                    async with asyncio.timeout(None if deadline == math.inf else deadline - monotonic()):
                        await lease.refill(amount, is_estimate=is_estimate)
                lease.idle -= amount
                if is_estimate:
                    lease.estimates[reservation] = amount, now
                reservation.parts.append((lease, amount))
        except BaseException:
            reservation.release()
            raise
        return reservation

    async def check(self, *, user: str | None = None, usd: float | None = None) -> None:
        """Raises what `reserve` would, and takes nothing."""
        for budget in self._budgets:
            if amount := _amount(budget, usd):
                member = user if user and budget.scope.each == "user" else ""
                await self._leases.lease(budget, member, time()).check(amount)


class Budgets:
    """All the budgets of one process.

    `on_warning(text, fields)` adds its statements to the transaction in which a budget passes 80%.
    """

    def __init__(self, store: Store, *, on_warning: Callable[[str, dict[str, object]], Transaction[None]]) -> None:
        self._leases = LeaseManager(store, self._warn)
        self._on_warning = on_warning

    def covering(
        self,
        agent: str,
        tenant: str,
        budgets: Iterable[BudgetSettings],
        kind: Literal["action", "model"],
        names: Sequence[str],
    ) -> BudgetSet | None:
        """Those of an agent's budgets that cover any of the names, or None if there are none."""
        covering = [
            budget
            for budget in budgets
            if any(name in Patterns(budget.models if kind == "model" else budget.actions) for name in names)
        ]
        if not covering:
            return None
        return BudgetSet(budgets_of(agent, tenant, covering), self._leases, estimates=kind == "model")

    async def aclose(self) -> None:
        """Gives back every idle slice. Close the store after this."""
        await self._leases.aclose()

    def _warn(self, counter: Counter, spent: int) -> Transaction[None]:
        budget = counter.budget
        whose = {"agent": budget.scope.agent, "tenant": budget.scope.tenant, "user": counter.user or None}
        text = f"{spent * 100 // budget.limit}% of {budget} is spent."
        return self._on_warning(text, whose | details_of(counter, spent))


def _amount(budget: Budget, usd: float | None) -> int:
    if budget.scope.unit == "calls":
        return 1
    if usd is None:
        raise Unpriced(budget)
    return _units(usd)


def _units(usd: float) -> int:
    return max(round(usd * UNITS_PER_USD), 1) if usd > 0 else 0
