"""The `admin`, `roles`, `agents`, `oidc` and `vault` sections of the config."""

from typing import Literal, get_args

from msgspec import field

from seamreach.core.config import Section
from seamreach.core.errors import ConfigError
from seamreach.core.secrets.settings import VaultSettings
from seamreach.governance.access.operators import RESERVED_PREFIXES, Level
from seamreach.governance.access.policies import PolicySettings
from seamreach.governance.limits.settings import BudgetSettings

Effect = Literal["read", "idempotent", "write"]
# Never `none`, and no HMAC: a public key must not serve as a shared secret.
TokenAlgorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]

DEFAULT_TENANT = "default"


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


class SigningSettings(Section, frozen=True):
    """What verifies an agent's signed requests."""

    public_key: str | None = None
    secret: str | None = None

    def __post_init__(self) -> None:
        if (self.public_key is None) == (self.secret is None):
            raise ConfigError("give either `public_key`, in PEM, or a shared `secret`.")


class AgentSettings(RoleSettings, frozen=True):
    key: str | None = None
    signing: SigningSettings | None = None
    tenant: str = DEFAULT_TENANT
    roles: list[str] = field(default_factory=list)


class OidcSettings(Section, frozen=True):
    issuer: str
    audience: list[str]
    groups_claim: str = "groups"
    roles: dict[str, list[str]] = field(default_factory=dict)
    """For each group, the roles that its members hold."""
    operators: dict[str, Level] = field(default_factory=dict)
    tenant: str = DEFAULT_TENANT
    tenant_claim: str | None = None
    algorithms: list[TokenAlgorithm] = field(default_factory=lambda: list(get_args(TokenAlgorithm)))
    jwks_url: str | None = None

    def __post_init__(self) -> None:
        if not self.audience:
            raise ConfigError("name the audience that tokens for this gateway carry.", ("audience",))


class AccessSettings(Section, frozen=True):
    admin: AdminSettings = field(default_factory=AdminSettings)
    roles: dict[str, RoleSettings] = field(default_factory=dict)
    agents: dict[str, AgentSettings] = field(default_factory=dict)
    oidc: dict[str, OidcSettings] = field(default_factory=dict)
    vault: VaultSettings = field(default_factory=VaultSettings)

    def __post_init__(self) -> None:
        for name in self.agents:
            if name.startswith(RESERVED_PREFIXES):
                raise ConfigError("names that start with key: or oidc: are reserved. Choose another.", ("agents", name))
        for name in self.oidc:
            if ":" in name:
                raise ConfigError("a provider's name cannot hold a colon. Choose another.", ("oidc", name))
