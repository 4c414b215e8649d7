"""An authenticated agent, with everything that it holds itself and through its roles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from seamreach.core.config import Patterns
from seamreach.core.errors import ConfigError, suggest
from seamreach.core.secrets import Redactor
from seamreach.governance.access.grants import Grants
from seamreach.governance.access.policies import PolicySettings
from seamreach.governance.access.settings import AgentSettings, RoleSettings
from seamreach.governance.limits.settings import BudgetSettings


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True, kw_only=True)
class Caller:
    name: str
    """An agent in the config, `key:<name>` for a role's key, or `oidc:<provider>:<subject>`."""
    label: str
    """The name as a header may carry it."""
    place: str
    """Where the config says what it holds."""
    tenant: str
    grants: Grants
    identities: Mapping[str, str]
    """For each connector, the identity that this agent calls it as."""
    models: Patterns
    budgets: Sequence[BudgetSettings]
    policies: Sequence[PolicySettings]
    redactor: Redactor
    """Knows the tokens that this caller has presented. They come and go too fast for the shared redactor."""


def label(name: str) -> str:
    return quote(name, safe=":@/|+=")


def build_caller(name: str, agent: AgentSettings, roles: Mapping[str, RoleSettings], *, place: str) -> Caller:
    identities: dict[str, str] = {}
    for position, role in enumerate(agent.roles):
        path = ("agents", name, "roles", position)
        if role not in roles:
            raise ConfigError(f'there is no role "{role}". {suggest(role, roles)}', path)
        for connector, identity in roles[role].identities.items():
            if identities.setdefault(connector, identity) != identity and connector not in agent.identities:
                raise ConfigError(
                    f'its roles call {connector} as both "{identities[connector]}" and "{identity}". '
                    "Choose one under this agent's own `identities`.",
                    path,
                )
    holdings = [agent, *(roles[role] for role in agent.roles)]
    return Caller(
        name=name,
        label=label(name),
        place=place,
        tenant=agent.tenant,
        grants=Grants(
            allow=[grant for held in holdings for grant in held.allow],
            deny=[grant for held in holdings for grant in held.deny],
        ),
        identities=identities | agent.identities,
        models=Patterns(pattern for held in holdings for pattern in held.models),
        budgets=[budget for held in holdings for budget in held.budgets],
        policies=[policy for held in holdings for policy in held.policies],
        redactor=Redactor(),
    )
