"""Reads a failed call's status as the gateway's error."""

import re
from collections.abc import Callable

import grpc
from grpc import StatusCode

from seamreach.reach.errors import ReachError

MAX_ERROR_CHARS = 1_000
_REFUSALS = {
    StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND, StatusCode.ALREADY_EXISTS, StatusCode.PERMISSION_DENIED,
    StatusCode.FAILED_PRECONDITION, StatusCode.OUT_OF_RANGE, StatusCode.UNIMPLEMENTED, StatusCode.ABORTED,
    StatusCode.RESOURCE_EXHAUSTED,
}  # fmt: skip
_PASSING = {StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.ABORTED, StatusCode.RESOURCE_EXHAUSTED}
_OVERSIZED = re.compile(r"(CLIENT: Received|Sent|trying to send) message larger than max")


def is_oversized(error: grpc.aio.AioRpcError) -> bool:
    """Whether the method ran, and it is its answer that one end would not carry."""
    return error.code() == StatusCode.RESOURCE_EXHAUSTED and _OVERSIZED.search(error.details() or "") is not None


def as_error(system: str, error: grpc.aio.AioRpcError, redact: Callable[[str], str]) -> ReachError:
    status = error.code()
    details = {"grpc_status": status.name}
    if status == StatusCode.UNAUTHENTICATED:
        message = f"{system} refused the gateway's credential ({status.name}). An operator must fix its identity."
        return ReachError("upstream_failed", message, details=details)
    code, verb = ("upstream_rejected", "refused the call") if status in _REFUSALS else ("upstream_failed", "failed")
    text = redact(error.details() or "").strip()[:MAX_ERROR_CHARS]
    return ReachError(
        "deadline_exceeded" if status == StatusCode.DEADLINE_EXCEEDED else code,
        f"{system} {verb} with {status.name}{f': {text}' if text else '.'}",
        retryable=status in _PASSING,
        details=details,
    )
