"""A model endpoint's status and headers, and the answers that are sent in one piece."""

from collections.abc import Sequence
from typing import Any

import msgspec
from starlette.types import Scope, Send

from seamreach.core import exact_json
from seamreach.llm.chunks import Failure
from seamreach.llm.wire.answering import Encoder, HttpAnswer
from seamreach.server.asgi import CALLER, caller_headers
from seamreach.server.models.admission import Refusal
from seamreach.server.models.keepalive import Headers

MAX_NOTICE_BYTES = 2000
"""Proxies refuse a response whose headers pass a few kilobytes."""
SHORT_WAIT_MS = 60_000


def call_headers(scope: Scope, request_id: str, model: str | None = None, notices: Sequence[str] = ()) -> Headers:
    identifier = request_id.encode()
    headers = [(b"x-request-id", identifier), (b"request-id", identifier), *caller_headers(scope.get(CALLER))]
    if model:
        headers.append((b"x-seamreach-model", _printable(model)))
    if notices:
        headers.append((b"x-seamreach-notices", _printable("; ".join(notices))[:MAX_NOTICE_BYTES].strip()))
    return headers


def failed(encoder: type[Encoder], failure: Failure, attempts: int, own: dict[str, Any] | None = None) -> HttpAnswer:
    """An SDK's retries would multiply ours, so it is left to retry only what we never sent and may soon take."""
    answer, wait_ms = encoder.refusal(failure), failure.retry_after_ms
    if own:
        answer.body = _with_own_fields(answer.body, own, failure)
    if attempts or not (failure.kind == "overloaded" or (wait_ms is not None and wait_ms <= SHORT_WAIT_MS)):
        answer.headers["x-should-retry"] = "false"
    return answer


def _with_own_fields(body: bytes, own: dict[str, Any], failure: Failure) -> bytes:
    """Our error, with the provider's fields. Clients know an overflow by our code and words, so those stay."""
    document, kept = exact_json.decode(body), list[str]()
    ours = document["error"]
    if failure.kind == "context_overflow":
        kept = ["code"] if "prompt is too long" in str(own.get("message")) else ["code", "message"]
    ours |= {name: value for name, value in own.items() if value is not None and not (name in kept and name in ours)}
    return exact_json.encode(document)


def refused(encoder: type[Encoder], refusal: Refusal) -> HttpAnswer:
    answer = failed(encoder, refusal.failure, 0)
    if answer.status == 401:
        answer.headers["www-authenticate"] = "Bearer"
    return msgspec.structs.replace(answer, status=413) if refusal.too_large else answer


async def send_answer(send: Send, answer: HttpAnswer, headers: Headers) -> None:
    headers += [(name.encode(), value.encode()) for name, value in answer.headers.items()]
    headers.append((b"content-length", b"%d" % len(answer.body)))
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body})


def _printable(text: str) -> bytes:
    return text.encode("unicode_escape").strip()
