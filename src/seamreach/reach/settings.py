"""The `connectors` section of the config, and the keys that every connector and action takes."""

from typing import Annotated, Any

from msgspec import Meta, field

from seamreach.core.config import Section
from seamreach.governance.access.settings import Effect, SensitiveSettings
from seamreach.governance.limits.settings import BreakerSettings, Dollars, Positive, RateSettings, Share
from seamreach.reach.identities.settings import IdentitySettings
from seamreach.reach.writes.settings import NotifySettings, RetentionSettings

__all__ = ["ActionSettings", "ConnectorSettings", "HealthSettings", "Positive", "ReachSettings", "RecordSettings"]

Count = Annotated[int, Meta(ge=0, le=2**31)]
Retries = Annotated[int, Meta(ge=0, le=10)]


class ReachSettings(Section, frozen=True):
    connectors: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each connector's type parses its own map, with a subclass of `ConnectorSettings`."""
    notify: NotifySettings = field(default_factory=NotifySettings)
    retention: RetentionSettings = field(default_factory=RetentionSettings)


class HealthSettings(Section, frozen=True, kw_only=True):
    path: str | None = None
    """For HTTP: what to GET. Its answer may be the instance's own report."""
    interval_ms: Positive = 30_000
    max_latency_ms: Positive = 5_000
    """A probe that takes longer has failed."""
    failures: Positive = 3
    # What an instance's own report must keep within.
    max_load: float = 0.95
    min_success_rate: Share = 0.5
    max_reported_latency_ms: Positive | None = None
    max_queue_length: Count | None = None


class RecordSettings(Section, frozen=True, kw_only=True):
    to: str | None = None
    """A folder: by default `snapshots`, in the data folder."""
    actions: list[str] = field(default_factory=lambda: ["*"])
    share: Share = 1.0
    mask: list[str] = field(default_factory=list)
    """Fields to mask, besides those that the caller's policies name."""
    max_bytes: Positive = 100_000_000

    def __post_init__(self) -> None:
        SensitiveSettings(mask=self.mask)  # the same rules for a field's name


class ConnectorSettings(Section, frozen=True, kw_only=True):
    type: str
    timeout_ms: Positive | None = None
    max_timeout_ms: Positive | None = None
    max_result_bytes: Positive = 1_000_000
    max_concurrency: Positive = 256
    max_queue: Count = 4096
    """For each agent."""
    rate: RateSettings | None = None
    retries: Retries = 3
    backoff_ms: Count = 100
    breaker: BreakerSettings = field(default_factory=BreakerSettings)
    health: HealthSettings = field(default_factory=HealthSettings)
    identities: dict[str, IdentitySettings] = field(default_factory=dict)
    record: bool | RecordSettings = False


class ActionSettings(Section, frozen=True, kw_only=True):
    description: str = ""
    params: dict[str, Any] | None = None
    effect: Effect | None = None
    timeout_ms: Positive | None = None
    retries: Retries | None = None
    alternatives: list[str] = field(default_factory=list)
    price_usd: Dollars | None = None
    cache_ms: Positive | None = None
    """How long a read's result may be given again to callers with the same identity."""

    def renamed_params(self) -> dict[str, str]:
        """The system's name for each parameter that it knows by another."""
        return {}
