"""Budgets that hold across concurrent calls, workers and crashes.

meter = quotas.meter(agent, tenant, budgets, models=["fast"]) # None if no budget covers it
hold = await meter.reserve(user=user, usd=worst_case)         # or BudgetExhausted, Unpriced, StoreError
hold.settle(usd=cost)                                         # or hold.release(), if nothing was sent
"""

from seamreach.governance.limits.quotas.meter import Hold, Meter, Quotas
from seamreach.governance.limits.quotas.refusals import BudgetExhausted, Unpriced

__all__ = ["BudgetExhausted", "Hold", "Meter", "Quotas", "Unpriced"]
