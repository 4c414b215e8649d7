"""Reserves a call in every budget that covers it, or in none, and settles it when it ends."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from time import monotonic, time
from typing import Any

from seamreach.core.config import Patterns
from seamreach.core.store import Store, Transaction
from seamreach.governance.limits.quotas.account import Account
from seamreach.governance.limits.quotas.budgets import UNITS_PER_USD, Budget, budgets_of
from seamreach.governance.limits.quotas.counters import Counter
from seamreach.governance.limits.quotas.keeper import Keeper
from seamreach.governance.limits.quotas.refusals import Unpriced, facts
from seamreach.governance.limits.settings import BudgetSettings


class Hold:
    """What one call has reserved. End it on every path; only the first `settle` or `release` counts."""

    __slots__ = ("_keeper", "parts")

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self.parts: list[tuple[Account, int]] = []

    def settle(self, *, usd: float | None = None) -> None:
        """The call was sent, and cost `usd`. Where that is not known, it is charged all that it reserved."""
        for account, amount in self.parts:
            account.holds.pop(self, None)
            if usd is not None and account.counter.budget.scope.unit == "usd":
                account.idle += amount - _units(usd)
                self._keeper.watch(account)
        self.parts.clear()

    def release(self) -> None:
        """The call was never sent, so it uses up nothing."""
        for account, amount in self.parts:
            account.holds.pop(self, None)
            account.idle += amount
            self._keeper.watch(account)
        self.parts.clear()


class Meter:
    """The budgets of one agent that cover one action or model."""

    def __init__(self, budgets: list[Budget], keeper: Keeper, *, estimates: bool) -> None:
        self._budgets = budgets
        self._keeper = keeper
        self._estimates = estimates
        self.counts_dollars = any(budget.scope.unit == "usd" for budget in budgets)
        """Whether `reserve` needs `usd`."""

    async def reserve(
        self, *, user: str | None = None, usd: float | None = None, deadline: float | None = None
    ) -> Hold:
        """`usd` is an action's price, or the most that a model call can cost. Calls with no `user` count as one user.

        Raises `BudgetExhausted` or `Unpriced`. It fails closed: with `StoreError`, or with `TimeoutError` at
        `deadline`, which is on the clock of `time.monotonic`.
        """
        hold = Hold(self._keeper)
        try:
            for budget in self._budgets:
                now, scope = time(), budget.scope
                amount = 1 if scope.unit == "calls" else _cost(budget, usd)
                account = self._keeper.account(budget, user if user and scope.each == "user" else "", now)
                is_estimate = self._estimates and scope.unit == "usd"
                if amount and account.idle < amount:
                    async with asyncio.timeout(None if deadline is None else deadline - monotonic()):
                        await account.refill(amount, is_estimate=is_estimate)
                account.idle -= amount
                if is_estimate:
                    account.holds[hold] = amount, now
                hold.parts.append((account, amount))
        except BaseException:
            hold.release()
            raise
        return hold

    async def check(self, *, user: str | None = None, usd: float | None = None) -> None:
        """Raises what `reserve` would, and takes nothing."""
        for budget in self._budgets:
            if amount := 1 if budget.scope.unit == "calls" else _cost(budget, usd):
                member = user if user and budget.scope.each == "user" else ""
                await self._keeper.account(budget, member, time()).check(amount)


class Quotas:
    """One for each process and store. `on_warning(text, fields)` joins the transaction that passes 80% of a budget."""

    def __init__(self, store: Store, *, on_warning: Callable[[str, dict[str, Any]], Transaction[None]]) -> None:
        self._keeper = Keeper(store, self._warn)
        self._on_warning = on_warning

    def meter(
        self,
        agent: str,
        tenant: str,
        budgets: Iterable[BudgetSettings],
        *,
        action: str | None = None,
        models: Sequence[str] = (),
    ) -> Meter | None:
        """Give `action`, or the names of `models`. Returns None if no budget covers it."""
        covering = [
            budget
            for budget in budgets
            if (action is not None and action in Patterns(budget.actions))
            or any(model in Patterns(budget.models) for model in models)
        ]
        if not covering:
            return None
        return Meter(budgets_of(agent, tenant, covering), self._keeper, estimates=bool(models))

    async def aclose(self) -> None:
        """Gives back every idle slice. Close the store after this."""
        await self._keeper.aclose()

    def _warn(self, counter: Counter, spent: int) -> Transaction[None]:
        budget = counter.budget
        whose = {"agent": budget.scope.agent, "tenant": budget.scope.tenant, "user": counter.user or None}
        text = f"{spent * 100 // budget.limit}% of {budget} is spent."
        return self._on_warning(text, whose | facts(counter, spent))


def _cost(budget: Budget, usd: float | None) -> int:
    if usd is None:
        raise Unpriced(budget)
    return _units(usd)


def _units(usd: float) -> int:
    return max(round(usd * UNITS_PER_USD), 1) if usd > 0 else 0
