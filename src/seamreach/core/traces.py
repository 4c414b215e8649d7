"""Ids and W3C trace context. Wherever a trace id is taken, a whole `traceparent` may stand in its place."""

import os
import random
import re
import sys
from hashlib import sha256

_random = random.Random()  # of its own, so that no other code can seed it
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")
_STANDARD_ID = re.compile(r"(?!0{32})[0-9a-f]{32}")


def random_hex(size: int) -> str:
    """An id of `size` bytes: unique, but not secret. The system's own randomness would cost a system call."""
    return _random.getrandbits(size * 8).to_bytes(size).hex()


def valid_traceparent(text: object) -> str | None:
    """The `traceparent` in `text`, or None. A malformed one is ignored, as the standard asks."""
    found = _TRACEPARENT.match(text) if isinstance(text, str) else None
    return found[0] if found else None


def split_trace(trace: str | None) -> tuple[str | None, str | None]:
    """The trace id and, from a `traceparent`, the caller's span."""
    found = _TRACEPARENT.fullmatch(trace) if trace else None
    return (found[1], found[2]) if found else (trace, None)


def standard_trace_id(trace_id: str) -> str:
    return trace_id if _STANDARD_ID.fullmatch(trace_id) else sha256(trace_id.encode()).hexdigest()[:32]


def span_id(request_id: str) -> str:
    return sha256(request_id.encode()).hexdigest()[-16:]


def traceparent_of(trace_id: str, request_id: str) -> str:
    """The `traceparent` that a call passes on: the call's own span, in the call's trace."""
    return f"00-{standard_trace_id(trace_id)}-{span_id(request_id)}-01"


def current_traceparent() -> str | None:
    """The program's own current span, if it uses OpenTelemetry."""
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return None
    span = trace.get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-01" if span.is_valid else None
