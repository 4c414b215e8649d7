"""An MCP connector's keys in the config."""

from msgspec import field

from seamreach.connector_api import ActionSettings, ConnectorSettings, Positive
from seamreach.core.config import Section
from seamreach.core.errors import ConfigError
from seamreach.core.net import is_header_value


class ToolSettings(ActionSettings, frozen=True, kw_only=True):
    tool: str | None = None
    """By default, the action's name without the connector's."""


class IdentityEnv(Section, frozen=True):
    """The variables in which a child process gets its identity's credential."""

    token: str | None = None
    username: str | None = None
    password: str | None = None


class McpSettings(ConnectorSettings, frozen=True, kw_only=True):
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    command: str | None = None
    args: list[str | int] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = "."
    identity_env: IdentityEnv = field(default_factory=IdentityEnv)
    max_processes: Positive = 8
    idle_ms: Positive = 300_000
    startup_timeout_ms: Positive = 60_000
    discover_as: str | None = None
    tools: list[str] = field(default_factory=lambda: ["*"])
    """Which tools become actions without being named in `actions`."""
    actions: dict[str, ToolSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.command):
            raise ConfigError('give either "url", for a server over HTTP, or "command", for one that the gateway runs.')
        if self.url:
            self._check_http()
        else:
            self._check_stdio()

    def _check_http(self) -> None:
        given = {"args": self.args, "env": self.env, "identity_env": self.identity_env != IdentityEnv()}
        if key := next((key for key, value in given.items() if value), None):
            raise ConfigError('this is for a server with a "command". Remove it.', (key,))
        for name, value in self.headers.items():
            if not is_header_value(name + value):
                raise ConfigError("a header must be one line of text.", ("headers", name))

    def _check_stdio(self) -> None:
        if self.headers:
            raise ConfigError('this is for a server with a "url". Use "env".', ("headers",))
        for name, identity in self.identities.items():
            if identity.scheme not in ("bearer", "oauth2", "basic"):
                raise ConfigError("a child process takes a bearer, oauth2 or basic identity.", ("identities", name))
            key = "password" if identity.basic else "token"
            if not getattr(self.identity_env, key):
                fix = f"Name the variable that the server reads: identity_env: {{{key}: NAME}}."
                raise ConfigError(f"the server would not get this credential. {fix}", ("identities", name))
