"""The seam's sections of the config."""

from typing import Annotated, Any

import msgspec

from seamreach.config import Section
from seamreach.llm.dialect import Positive

MIB = 1 << 20


class ProviderSettings(Section, frozen=True):
    vendor: str | None = None
    """The preset to start from. By default, the one that has the provider's name."""
    protocol: str | None = None
    base_url: str | None = None
    api_key: str | None = None
    key_header: str | None = None
    """The header for the key. In `Authorization` it is sent as a bearer token."""
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    """More headers for every request. A value may be a secret reference."""
    region: str | None = None
    project: str | None = None
    prices: str | None = None
    """Whose list prices apply, as a provider id of genai-prices. By default, the vendor's."""
    ca_file: str | None = None
    connect_timeout_ms: Positive = 10_000
    first_output_timeout_ms: Positive = 600_000
    idle_timeout_ms: Positive = 300_000
    max_event_bytes: Positive = 32 * MIB
    max_response_bytes: Positive = 256 * MIB
    dialect: dict[str, Any] = msgspec.field(default_factory=dict)
    """`Dialect` fields for every model of this provider."""
    models: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)
    """`Dialect` fields for the models that match each pattern."""


class RouterSettings(Section, frozen=True):
    default: str | None = None


class RecoverySettings(Section, frozen=True):
    attempts: Annotated[int, msgspec.Meta(ge=1, le=100)] = 4
    """In all, fallbacks included."""
    backoff_ms: Annotated[float, msgspec.Meta(ge=0)] = 500
    max_wait_ms: Annotated[float, msgspec.Meta(ge=0)] = 30_000
    """The longest wait between attempts. A provider that asks for more is not tried again."""


class SeamSettings(Section, frozen=True):
    providers: dict[str, ProviderSettings] = msgspec.field(default_factory=dict)
    models: dict[str, list[str]] = msgspec.field(default_factory=dict)
    router: RouterSettings = msgspec.field(default_factory=RouterSettings)
    recovery: RecoverySettings = msgspec.field(default_factory=RecoverySettings)
