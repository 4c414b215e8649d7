"""Budgets, as the config writes them."""

from seamreach.config import Section


class BudgetSettings(Section, frozen=True, kw_only=True):
    pass
