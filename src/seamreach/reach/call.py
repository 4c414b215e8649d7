"""One call on its way through the pipeline, and the shape of the stages that it passes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from typing import Any, Literal

import msgspec

from seamreach.core import exact_json
from seamreach.core.traces import split_trace
from seamreach.governance.access.callers import Caller
from seamreach.governance.audit import Decision, Record, new_request_id
from seamreach.reach.catalog import Action, Catalog
from seamreach.reach.envelope import CallContext, Envelope
from seamreach.reach.identities.identity import Identity
from seamreach.reach.resources import Resources

Fault = Literal["system", "timeout"]

_NO_CONTEXT = CallContext()


class Call:
    __slots__ = (
        "context",
        "deadline",
        "envelope",
        "fault",
        "fingerprint",
        "identity",
        "instance",
        "params",
        "record",
        "request_id",
        "sent",
        "started",
        "undelivered",
        "watch_caller",
    )

    deadline: float
    """Set by the deadline stage, on the clock of `time.monotonic`."""

    def __init__(self, envelope: Envelope, *, via: str, trace: str | None = None) -> None:
        self.envelope = envelope
        self.request_id = envelope.request_id or new_request_id()
        self.params = envelope.params or {}
        self.context = context = envelope.context or _NO_CONTEXT
        self.identity: Identity | None = None
        self.fingerprint: str | None = None
        self.instance: Any = None
        """The instance that the breaker stage chose."""
        self.sent = False
        """Whether the system may have seen the call. One that was never sent uses up nothing."""
        self.fault: Fault | None = None
        """What the latest attempt has against the system."""
        self.watch_caller: Callable[[], None] | None = None
        """From when this is called, the caller's leaving cancels the call's task without delay."""
        self.undelivered: list[Any] | None = None
        """Where the result will not go to the caller at once, a write that succeeds adds its claim here."""
        self.started = monotonic()
        trace_id, parent_span = split_trace(context.trace_id or trace)
        self.record = Record(
            request_id=self.request_id,
            trace_id=trace_id,
            parent_span=parent_span,
            via=via,
            started_at=datetime.now(UTC),
            user_stamp=context.user_stamp,
            action=envelope.action or None,
            params=msgspec.Raw(exact_json.encode(self.params)),  # as they arrived: a connector may change its own
        )

    def elapsed_ms(self) -> float:
        return int((monotonic() - self.started) * 1e6) / 1000

    def decide(self, stage: str, verdict: str, detail: str | None = None) -> None:
        self.record.decisions.append(Decision(stage, verdict, self.elapsed_ms(), detail))


@dataclass(frozen=True, slots=True)
class Route:
    """What is known before any call arrives: who calls, and what."""

    caller: Caller
    action: Action
    catalog: Catalog
    resources: Resources


Handler = Callable[[Call], Awaitable[Any]]
Stage = Callable[[Route, Handler], Handler]
"""Wraps the rest of a route's chain. A stage with nothing to do on that route returns the rest as it is."""
