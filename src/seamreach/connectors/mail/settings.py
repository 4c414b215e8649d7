"""The keys of a connector of `type: mail`."""

from typing import Annotated, Literal

from msgspec import Meta, field

from seamreach.connector_api import ActionSettings, ConnectorSettings, Positive
from seamreach.core.config.values import is_local
from seamreach.core.errors import ConfigError

Security = Literal["starttls", "tls", "none"]
_PORTS = {"starttls": 587, "tls": 465, "none": 25}


class MailSettings(ConnectorSettings, frozen=True, kw_only=True):
    host: str
    port: Annotated[int, Meta(gt=0, lt=65536)] | None = None
    security: Security | None = None
    ca_file: str | None = None
    sender: str = field(name="from")
    allowed_domains: list[str]
    max_concurrency: Positive = 8  # mail servers limit the connections of one client
    max_recipients: Positive = 50
    max_text_bytes: Positive = 1_000_000
    actions: dict[str, ActionSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.host or "/" in self.host or self.host.count(":") == 1:
            raise ConfigError("give only the host's name, such as smtp.example.com, and the port as `port`.", ("host",))
        if not self.allowed_domains:
            raise ConfigError('list the domains that mail may go to, or "*" for any.', ("allowed_domains",))

    @property
    def connection(self) -> tuple[Security, int]:
        """The security and the port, with their defaults."""
        local = is_local(self.host)
        security: Security = self.security or ("tls" if self.port == 465 else "none" if local else "starttls")
        return security, self.port or _PORTS[security]
