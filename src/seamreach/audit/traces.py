"""W3C trace context."""

import re
from hashlib import sha256

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def trace_id_of(traceparent: object) -> str | None:
    """One that is malformed is ignored, as the standard asks."""
    found = _TRACEPARENT.match(traceparent) if isinstance(traceparent, str) else None
    return found[1] if found else None


def traceparent_of(trace_id: str, request_id: str) -> str | None:
    """For a trace id of the standard's form. The call's span is named by its request id."""
    traceparent = f"00-{trace_id}-{sha256(request_id.encode()).hexdigest()[:16]}-01"
    return traceparent if _TRACEPARENT.fullmatch(traceparent) else None
