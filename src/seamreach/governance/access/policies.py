"""Intent policies, as the config writes them."""

import math
import re
from typing import Annotated, Any

from msgspec import Meta, field

from seamreach.core.config import Section
from seamreach.core.config.zones import time_zone
from seamreach.core.errors import ConfigError

DAY_MINUTES = 24 * 60
_HOURS = re.compile(r"\s*(\d\d?):([0-5]\d)\s*[-–]\s*(\d\d?):([0-5]\d)\s*")


class RangeSettings(Section, frozen=True, kw_only=True):
    """The numbers that a parameter may have, with both ends included."""

    min: int | float | None = None
    max: int | float | None = None

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise ConfigError("give a list of the allowed values, or `min`, `max` or both.")
        if any(isinstance(bound, float) and math.isnan(bound) for bound in (self.min, self.max)):
            raise ConfigError("`min` and `max` must be numbers.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ConfigError("`min` is above `max`, so no value would be allowed. Swap them.")


class SensitiveSettings(Section, frozen=True, kw_only=True):
    """Patterns for the names of the fields that an agent may not see."""

    refuse: list[str] = field(default_factory=list)
    mask: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for key, names in (("refuse", self.refuse), ("mask", self.mask)):
            for position, name in enumerate(names):
                if "." in name:
                    problem = f'a field is found at any depth, so name it alone: "{name.rpartition(".")[2]}".'
                    raise ConfigError(problem, (key, position))


class PolicySettings(Section, frozen=True, kw_only=True):
    """How an agent or a role may call the actions that match `actions`."""

    actions: list[str] = field(default_factory=lambda: ["*"])
    values: dict[str, list[Any] | RangeSettings] = field(default_factory=dict)
    hours: list[str] = field(default_factory=list)
    timezone: str = "UTC"
    sensitive: SensitiveSettings = field(default_factory=SensitiveSettings)
    max_result_bytes: Annotated[int, Meta(gt=0)] | None = None
    fixed: dict[str, Any] = field(default_factory=dict)
    approval: bool = False

    def __post_init__(self) -> None:
        self.windows()
        time_zone(self.timezone)
        for name, allowed in self.values.items():
            if not allowed:
                raise ConfigError("list the values that are allowed, or give `min` or `max`.", ("values", name))

    def windows(self) -> list[tuple[int, int]]:
        """Each as the minute of the day at which it opens, and its length in minutes."""
        return [_window(text, position) for position, text in enumerate(self.hours)]


def _window(text: str, position: int) -> tuple[int, int]:
    if found := _HOURS.fullmatch(text):
        opens, closes = int(found[1]) * 60 + int(found[2]), int(found[3]) * 60 + int(found[4])
        if opens < DAY_MINUTES and closes <= DAY_MINUTES and opens != closes:
            return opens, (closes - opens) % DAY_MINUTES or DAY_MINUTES
    problem = f'cannot read "{text}". Write two different times, such as "09:00-18:00" or "22:00-06:00".'
    raise ConfigError(problem, ("hours", position))
