"""A `type: service` connector, as the gateway's config writes it."""

import re
from typing import Annotated

from msgspec import Meta, field

from seamreach.core.errors import ConfigError
from seamreach.reach.settings import ActionSettings, ConnectorSettings, HealthSettings, Positive


class ServiceHealth(HealthSettings, frozen=True, kw_only=True):
    interval_ms: Positive = 5_000


class ServiceSettings(ConnectorSettings, frozen=True, kw_only=True):
    key: str
    prefix: str | None = None
    """What its actions' names start with, before a dot. By default, the connector's name."""
    expiry_ms: Annotated[int, Meta(ge=500, le=600_000)] = 5_000
    health: ServiceHealth = field(default_factory=ServiceHealth)
    actions: dict[str, ActionSettings] = field(default_factory=dict)
    """Laid over what the service declares."""

    def __post_init__(self) -> None:
        if self.prefix is not None and not re.fullmatch(r"[\w:-]+(\.[\w:-]+)*(\.\*?)?", self.prefix):
            raise ConfigError("write what the actions' names start with, such as stock or erp.stock.", ("prefix",))
