"""What travels between the gateway and a connector service, in both directions."""

import hmac
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from seamreach.reach.envelope import Label, Problem
from seamreach.reach.health.reports import HealthReport

HEARTBEAT_PATH = "/v1/connectors/heartbeat"
MAX_HEARTBEAT_BYTES = 1_000_000
PROPAGATION_S = 1.0
"""Within this long, every node has heard of a change."""


class Registration(Struct, kw_only=True):
    id: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]
    """New with each start of the process."""
    address: Label
    version: Label = "unknown"
    weight: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    started_at: float = 0.0
    actions: dict[str, dict[str, Any]]

    @property
    def name(self) -> str:
        return f"{self.address}#{self.id}"


class Heartbeat(Struct):
    instance: Registration
    health: HealthReport = field(default_factory=HealthReport)
    leaving: bool = False


class Receipt(Struct):
    connector: str
    expiry_ms: int
    left_out: list[str]
    """Actions that the gateway does not offer. Its log says why."""
    max_latency_ms: int = 0
    """How long the gateway lets a probe take."""


class ProbedReport(HealthReport, kw_only=True, omit_defaults=True):
    """An instance's answer to the gateway's probe."""

    probe_ms: float | None = None
    """How long the instance's latest probe of its own system took."""


class Principal(Struct):
    """Whose call it is."""

    agent: str
    tenant: str
    policies: list[Any]
    identity: str | None = None
    credential: dict[str, Any] | None = None
    """The identity as the config writes it, with its secrets' values in place of their references."""


class Request(Struct, kw_only=True):
    action: str
    params: dict[str, Any]
    request_id: str
    trace_id: str | None = None
    user_stamp: str | None = None
    remaining_ms: float
    principal: Raw
    masked: list[str] = field(default_factory=list)
    """The fields that a snapshot of the call must not hold."""


class Answer(Struct, kw_only=True):
    data: Raw = Raw(b"null")
    error: Problem | None = None
    oversized: bool = False
    may_have_run: bool = True
    upstream_status: int | None = None


def callback_token(key: str, instance_id: str) -> str:
    """What the gateway presents to one instance. It opens no other, and cannot register anything."""
    return hmac.digest(key.encode(), f"seamreach callback\n{instance_id}".encode(), "sha256").hex()
