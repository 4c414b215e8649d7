"""What a budget counts, and over which stretch of the calendar. Amounts are whole calls, or billionths of a dollar."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from seamreach.core.config.zones import time_zone
from seamreach.governance.limits.settings import BudgetSettings, Period

UNITS_PER_USD = 10**9
LEAST_DEFAULT_BURST = 100


class Scope(NamedTuple):
    """Names a counter. It holds neither size nor position, so a budget keeps its count when those are edited."""

    tenant: str
    agent: str
    actions: tuple[str, ...]
    models: tuple[str, ...]
    unit: Literal["calls", "usd"]
    per: Period
    timezone: str
    each: str


class Budget(NamedTuple):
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
