"""The `connectors` section of the config, and the keys that every connector and action takes."""

from typing import Annotated, Any

from msgspec import Meta, field

from seamreach.access.settings import Effect
from seamreach.config import Section

Positive = Annotated[int, Meta(gt=0, le=2**31)]


class ReachSettings(Section, frozen=True):
    connectors: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each connector's type parses its own map, with a subclass of `ConnectorSettings`."""


class IdentitySettings(Section, frozen=True):
    bearer: str


class ConnectorSettings(Section, frozen=True, kw_only=True):
    type: str
    timeout_ms: Positive | None = None
    max_timeout_ms: Positive | None = None
    max_result_bytes: Positive = 1_000_000
    identities: dict[str, IdentitySettings] = field(default_factory=dict)


class ActionSettings(Section, frozen=True, kw_only=True):
    description: str = ""
    params: dict[str, Any] | None = None
    effect: Effect | None = None
    timeout_ms: Positive | None = None
