"""A person or program that watches and steers the gateway, and calls no actions."""

from dataclasses import dataclass
from typing import Literal, get_args

Level = Literal["viewer", "approver", "admin"]
LEVELS: tuple[Level, ...] = get_args(Level)
"""Each may do all that the ones before it may."""

KEY_CALLER, OIDC_CALLER = "key:", "oidc:"
RESERVED_PREFIXES = (KEY_CALLER, OIDC_CALLER)
"""These start the names of callers and operators that are not in the config, and no others."""


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    level: Level
    aliases: tuple[str, ...] = ()
    """Other names of the same person, such as the email address in their token."""

    def reaches(self, level: Level) -> bool:
        return LEVELS.index(self.level) >= LEVELS.index(level)

    def is_requester(self, agent: str, user_stamp: str | None) -> bool:
        """Whether a call by `agent` can be told to be this operator's own, or to be made for them.

        An agent in the config is a program, so its name says nothing about a person.
        """
        names = {name.casefold() for name in (self.name, _bare(self.name), *self.aliases)}
        if user_stamp and user_stamp.strip().casefold() in names:
            return True
        if agent.startswith(OIDC_CALLER) and self.name.startswith(OIDC_CALLER):
            return agent == self.name  # two providers may give one subject to different people
        return agent.startswith(RESERVED_PREFIXES) and _bare(agent).casefold() in names


def _bare(name: str) -> str:
    """A key's own name, or a token's subject."""
    return name.split(":", 2)[-1]
