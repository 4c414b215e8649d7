"""What a budget says when it refuses: what is spent, what is only held, what remains, and when to return."""

import math
from datetime import datetime
from typing import Any

from seamreach.core.config.zones import time_zone
from seamreach.core.errors import SeamreachError
from seamreach.governance.limits.quotas.budgets import Budget
from seamreach.governance.limits.quotas.counters import Counter, Standing

HELD_RETRY_S = 1.0


class BudgetExhausted(SeamreachError):
    """`details["reason"]` is `spent`, `held`, `paced` or `too_large`. Only for the last is there no time to return."""

    def __init__(self, message: str, retry_after_ms: int | None, details: dict[str, Any]) -> None:
        super().__init__(message)
        self.retry_after_ms = retry_after_ms
        self.details = details


class Unpriced(SeamreachError):
    """A dollar budget covers a call whose price nobody knows. Whoever catches this says how to set one."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(f"it has no price, so it cannot be counted against {budget}")


def refusal(counter: Counter, standing: Standing, *, amount: int, idle: int, held: int, now: float) -> BudgetExhausted:
    budget, held = counter.budget, held + standing.held_elsewhere
    spent = max(0, standing.debited - idle - held)
    remaining = max(0, budget.limit - spent - held)
    wait_s: float | None
    if amount > budget.limit:
        reason, wait_s, advice = "too_large", None, "It would never fit. Ask for less, or ask an operator for more."
    elif spent + amount > budget.limit:
        reason, wait_s, advice = "spent", counter.ends_at - now, f"The budget starts again at {_end(counter)}."
    elif amount > remaining:
        reason, wait_s, advice = "held", HELD_RETRY_S, "Try again when those calls have finished."
    else:
        reason, wait_s = "paced", counter.refills_at(standing, amount - idle) - now
        advice = f"It is paced to bursts of {budget.words(budget.burst)}. Try again in {math.ceil(wait_s):,} s."
    cost = "" if budget.scope.unit == "calls" else f", at up to {budget.words(amount)},"
    holding = f", held by running calls: {budget.words(held)}" if held else ""
    details = {"reason": reason, **facts(counter, spent)}
    details |= {"held": budget.number(held), "remaining": budget.number(remaining)}
    if counter.user:
        details["user"] = counter.user
    return BudgetExhausted(
        f"This call{cost} does not fit in {budget}. "
        f"Spent: {budget.words(spent)}{holding}, remaining: {budget.words(remaining)}. {advice}",
        None if wait_s is None else max(1, math.ceil(wait_s * 1000)),
        details,
    )


def facts(counter: Counter, spent: int) -> dict[str, Any]:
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
