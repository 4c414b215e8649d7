"""Judges a chat service's answer. Only its own word for success is a success, whatever the status."""

import msgspec

from seamreach.connector_api import Context, ReachError
from seamreach.connectors.chat.services import Service
from seamreach.connectors.details import Redact, as_detail
from seamreach.core.net import Response, retry_after_ms

_BUSY = -1  # a fault inside the service, which says nothing about the message


def judge(service: Service, response: Response, body: bytes, context: Context, redact: Redact) -> None:
    status, text = response.status, body.decode(errors="replace").strip()
    code = _code(body, service.code_field) if service.code_field else text
    if 200 <= status < 300 and code in (0, "ok"):
        return
    said = f"HTTP {status}: {as_detail(text, redact) or 'no text'}"
    number = code if isinstance(code, int) else 0
    if status >= 500 or not (status >= 400 or number not in (0, _BUSY)):
        raise ReachError("upstream_failed", f"{service.title} did not confirm the message ({said}).")
    context.may_have_run = False
    details = {"service_code": number} if number else {}
    if status == 429 or number in service.throttled:
        raise ReachError(
            "upstream_rejected",
            f"{service.title} is getting too many messages, and did not post this one ({said}). Send it later.",
            retryable=True,
            retry_after_ms=retry_after_ms(response.headers) or service.throttled.get(number, 1) * 1000,
            details=details,
        )
    if code in service.misconfigured or status in (401, 403, 404, 410):
        fix = "An operator must check the webhook, its secret and the bot's settings."
        raise ReachError("upstream_failed", f"{service.title} refused the webhook ({said}). {fix}", details=details)
    raise ReachError("upstream_rejected", f"{service.title} refused the message ({said}).", details=details)


def _code(body: bytes, field: str) -> int | None:
    try:
        code = msgspec.json.decode(body, type=dict).get(field)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return code if type(code) is int else None  # false and 0.0 equal 0
