"""The `connectors` section of the config, and the keys that every connector and action takes."""

from typing import Annotated, Any

from msgspec import Meta, field

from seamreach.access.settings import Effect
from seamreach.config import Section
from seamreach.reach.identities.settings import IdentitySettings
from seamreach.reach.writes.settings import NotifySettings, RetentionSettings

Positive = Annotated[int, Meta(gt=0, le=2**31)]


class ReachSettings(Section, frozen=True):
    connectors: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each connector's type parses its own map, with a subclass of `ConnectorSettings`."""
    notify: NotifySettings = field(default_factory=NotifySettings)
    retention: RetentionSettings = field(default_factory=RetentionSettings)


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
    cache_ms: Positive | None = None
    """How long a read's result may be given again to callers with the same identity."""
