"""The `cluster` section of the config."""

from typing import Annotated

from msgspec import Meta

from seamreach.core.config import Section
from seamreach.core.errors import ConfigError


class EtcdSettings(Section, frozen=True):
    """How to reach the etcd that holds the cluster state."""

    endpoints: list[str]
    prefix: str = "/seamreach/"
    user: str | None = None
    password: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        if not self.endpoints or not self.prefix:
            raise ConfigError("give at least one endpoint, such as http://127.0.0.1:2379, and no empty prefix.")
        if bool(self.user) != bool(self.password):
            raise ConfigError("give both `user` and `password`, or neither.")


class ClusterSettings(Section, frozen=True):
    """The servers that a cluster's nodes share."""

    postgres: str
    etcd: list[str] | EtcdSettings | None = None
    max_connections: Annotated[int, Meta(ge=2, le=1000)] = 10
    """For each worker."""
