"""Reads a system's answer as a result or an error. The status decides which."""

from codecs import BOM_UTF8
from typing import Any

import msgspec

from seamreach.connectors.details import Redact, as_detail
from seamreach.core.net import Response, retry_after_ms
from seamreach.reach.errors import ReachError

MAX_ERROR_BYTES = 64_000
CREDENTIAL_REFUSED = (401, 407)

_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def as_result(response: Response, body: bytes) -> Any:
    """JSON is checked but not parsed. Text is a string, and binary data is only described."""
    if not body:
        return None
    # Many systems label their JSON wrongly, but a plain-text "42" is text.
    if body.startswith((b"{", b"[")) or "json" in response.content_type:
        try:
            body.decode()
            return _check_json(body.removeprefix(BOM_UTF8))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            pass
    text = _as_text(response, body)
    if "\x00" in text or ("\ufffd" in text and not response.content_type.startswith("text/")):
        return {"binary": True, "content_type": response.content_type, "bytes": len(body)}
    return text


def as_error(system: str, response: Response, body: bytes, redact: Redact) -> ReachError:
    status = response.status
    if status in CREDENTIAL_REFUSED:
        message = f"{system} refused the gateway's credential (HTTP {status}). An operator must fix its identity."
        return ReachError("upstream_failed", message)
    text = as_detail(_as_text(response, body), redact)
    code, verb = ("upstream_rejected", "refused the request") if 400 <= status < 500 else ("upstream_failed", "failed")
    return ReachError(
        code,
        f"{system} {verb} with HTTP {status}{f': {text}' if text else '.'}",
        retryable=status >= 500 or status in (408, 429),
        retry_after_ms=retry_after_ms(response.headers),
    )


def _as_text(response: Response, body: bytes) -> str:
    try:
        return body.decode(response.charset or "utf-8-sig", errors="replace")
    except LookupError:
        return body.decode(errors="replace")
