"""A gRPC connector's keys in the config."""

from msgspec import field

from seamreach.connector_api import ActionSettings, ConnectorSettings
from seamreach.core.errors import ConfigError


class MethodSettings(ActionSettings, frozen=True, kw_only=True):
    method: str
    """`package.Service/Method`."""


class GrpcSettings(ConnectorSettings, frozen=True, kw_only=True):
    url: str
    ca_file: str | None = None
    descriptor_set: str | None = None
    """Without one, the server is asked by reflection."""
    health_service: str = ""
    discover_as: str | None = None
    methods: list[str] | None = None
    """Which methods become actions without being named in `actions`: by default all, unless some are named."""
    actions: dict[str, MethodSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, identity in self.identities.items():
            if identity.query:
                raise ConfigError("gRPC has no query. Give the key as `header`.", ("identities", name))
