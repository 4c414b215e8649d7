"""A person or program that watches and steers the gateway, and calls no actions."""

from dataclasses import dataclass
from typing import Literal, get_args

Level = Literal["viewer", "approver", "admin"]
LEVELS: tuple[Level, ...] = get_args(Level)
"""Each may do all that the ones before it may."""


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    level: Level

    def reaches(self, level: Level) -> bool:
        return LEVELS.index(self.level) >= LEVELS.index(level)
