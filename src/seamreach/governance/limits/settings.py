"""Budgets, rates and breakers, as the config writes them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from seamreach.core.config import Section
from seamreach.core.config.values import time_zone
from seamreach.core.errors import ConfigError

Period = Literal["minute", "hour", "day", "week", "month"]
Positive = Annotated[int, Meta(gt=0, le=2**31)]
Dollars = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]


class BudgetSettings(Section, frozen=True, kw_only=True):
    """A limit on the calls or dollars that an agent may spend in each calendar period."""

    actions: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    calls: Annotated[int, Meta(ge=0, le=10**15)] | None = None
    usd: Dollars | None = None
    per: Period
    timezone: str = "UTC"
    burst: Annotated[int, Meta(gt=0, le=10**15)] | None = None
    each: Literal["agent", "user"] = "agent"

    def __post_init__(self) -> None:
        if not self.actions and not self.models:
            raise ConfigError('say what this budget covers, such as `actions: crm.*` or `models: "*"`.')
        if self.calls is None and self.usd is None:
            raise ConfigError("give this budget a size, such as `calls: 1000` or `usd: 50`.")
        if self.burst and (self.calls is None or self.per == "minute"):
            raise ConfigError("only a budget of `calls`, per hour or longer, is paced. Remove this.", ("burst",))
        time_zone(self.timezone)


class RateSettings(Section, frozen=True, kw_only=True):
    """How fast all callers together may call one system."""

    calls: Positive
    per: Literal["second", "minute", "hour"] = "second"
    burst: Positive | None = None
    """How many calls may come at once: by default, `calls`."""


class BreakerSettings(Section, frozen=True, kw_only=True):
    """When a target's circuit breaker opens, and for how long."""

    failure_rate: Share = 0.2
    min_calls: Positive = 20
    window_ms: Positive = 60_000
    consecutive_failures: Positive = 5
    cooldown_ms: Positive = 1_000
    """The wait before the first probe. It doubles with each one that fails."""
    max_cooldown_ms: Positive = 15_000
