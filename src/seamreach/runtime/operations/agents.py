"""Each agent's grants and budgets."""

import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from seamreach.core.config.values import Patterns
from seamreach.core.store import Store
from seamreach.governance.audit.activity import HOUR, MINUTE, Totals, totals
from seamreach.governance.budgets.counters import UNITS_PER_USD, Budget, Counter, budgets_of, period_around
from seamreach.runtime.gateway import Gateway

MAX_AGENTS = 100
PACE_S = 300


class BudgetState(Struct, kw_only=True):
    actions: tuple[str, ...]
    models: tuple[str, ...]
    unit: str
    per: str
    each: str
    limit: float
    used: float | None
    """With what workers have taken and not yet spent. None where each user has a count."""
    resets_at: datetime
    runs_out_at: datetime | None
    """If that comes before it resets: at the period's average pace, or at that of the last minutes if it is faster."""


class AgentState(Struct, kw_only=True):
    name: str
    tenant: str
    suspended_by: str | None
    roles: list[str]
    allow: list[Any]
    deny: list[Any]
    models: tuple[str, ...]
    identities: dict[str, str]
    budgets: list[BudgetState]
    last_day: Totals


class AgentStates(Struct):
    agents: list[AgentState]
    more: int
    """How many quieter ones were left out."""


async def agent_states(gateway: Gateway, *, named: str = "") -> AgentStates:
    """Those of the config, and any other caller that was active in the last day or is suspended.

    The suspended come first, and then the busiest. `named` is one's whole name, or else a part of several.
    """
    snapshot, store = gateway.snapshot, gateway.services.store
    access, suspended = snapshot.config.access, gateway.services.controls.suspended
    recent = {
        row.of["agent"]: row
        for row in await totals(store, ["agent", "tenant"], since=time.time() - 23 * HOUR, grain=HOUR)
    }
    since = (time.time() - PACE_S) // MINUTE * MINUTE
    lately: dict[str, list[Totals]] = defaultdict(list)
    for row in await totals(store, ["agent", "kind", "name"], since=since, grain=MINUTE):
        lately[row.of["agent"]].append(row)
    known = (access.agents.keys() | recent.keys() | suspended.keys()) - {""}
    names = [named] if named in known else [name for name in known if named.casefold() in name.casefold()]
    names.sort(key=lambda name: (name not in suspended, -recent.get(name, Totals()).calls, name))
    states = []
    for name in names[:MAX_AGENTS]:
        caller, last_day = snapshot.directory.callers.get(name), recent.get(name, Totals())
        roles = access.agents[name].roles if caller else []
        holdings = [access.agents[name], *(access.roles[role] for role in roles)] if caller else []
        budgets = budgets_of(name, caller.tenant, caller.budgets) if caller else []
        states.append(
            AgentState(
                name=name,
                tenant=caller.tenant if caller else last_day.of.get("tenant", ""),
                suspended_by=suspended.get(name),
                roles=roles,
                allow=[grant for held in holdings for grant in held.allow],
                deny=[grant for held in holdings for grant in held.deny],
                models=caller.models.texts if caller else (),
                identities=dict(caller.identities) if caller else {},
                budgets=[await _budget(each, store, _pace(each, lately[name], since)) for each in budgets],
                last_day=last_day,
            )
        )
    return AgentStates(states, len(names) - len(states))


def _pace(budget: Budget, lately: list[Totals], since: float) -> float:
    """In the budget's units a second. It errs low: a failed call may never have been sent, so none is counted."""
    covered = {"action": Patterns(budget.scope.actions), "model": Patterns(budget.scope.models)}
    rows = [row for row in lately if row.of["name"] in covered[row.of["kind"]]]
    spent = sum(row.ok if budget.scope.unit == "calls" else row.cost_usd * UNITS_PER_USD for row in rows)
    return spent / (time.time() - since)


async def _budget(budget: Budget, store: Store, recent_pace: float) -> BudgetState:
    now, scope = time.time(), budget.scope
    start, end = period_around(now, scope.per, scope.timezone)
    used = None if scope.each == "user" else (await Counter(budget, "", now).read(store, now)).debited
    runs_out = now + (budget.limit - used) / max(recent_pace, used / max(now - start, 1)) if used else end
    return BudgetState(
        actions=scope.actions,
        models=scope.models,
        unit=scope.unit,
        per=scope.per,
        each=scope.each,
        limit=budget.number(budget.limit),
        used=None if used is None else budget.number(used),
        resets_at=datetime.fromtimestamp(end, UTC),
        runs_out_at=datetime.fromtimestamp(runs_out, UTC) if runs_out < end else None,
    )
