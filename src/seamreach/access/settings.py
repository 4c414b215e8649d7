"""The `admin`, `roles` and `agents` sections of the config."""

from typing import Literal

from msgspec import field

from seamreach.access.policies import PolicySettings
from seamreach.config import Section
from seamreach.limits.settings import BudgetSettings

Effect = Literal["read", "idempotent", "write"]


class AdminSettings(Section, frozen=True):
    key: str | None = None


class GrantSettings(Section, frozen=True):
    """Actions by pattern, narrowed to some effects if any are given."""

    actions: list[str]
    effect: list[Effect] = field(default_factory=list)


class RoleSettings(Section, frozen=True):
    """What an agent can hold."""

    allow: list[str | GrantSettings] = field(default_factory=list)
    deny: list[str | GrantSettings] = field(default_factory=list)
    identities: dict[str, str] = field(default_factory=dict)
    models: list[str] = field(default_factory=list)
    budgets: list[BudgetSettings] = field(default_factory=list)
    policies: list[PolicySettings] = field(default_factory=list)


class AgentSettings(RoleSettings, frozen=True):
    key: str | None = None
    tenant: str = "default"
    roles: list[str] = field(default_factory=list)


class AccessSettings(Section, frozen=True):
    admin: AdminSettings = field(default_factory=AdminSettings)
    roles: dict[str, RoleSettings] = field(default_factory=dict)
    agents: dict[str, AgentSettings] = field(default_factory=dict)
