"""Reads a failed call's status as the gateway's error."""

import re

import grpc
from grpc import StatusCode

from seamreach.connector_api import ReachError
from seamreach.connectors.details import Redact, as_detail

_REFUSALS = {
    StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND, StatusCode.ALREADY_EXISTS, StatusCode.PERMISSION_DENIED,
    StatusCode.FAILED_PRECONDITION, StatusCode.OUT_OF_RANGE, StatusCode.UNIMPLEMENTED, StatusCode.ABORTED,
    StatusCode.RESOURCE_EXHAUSTED,
}  # fmt: skip
_PASSING = {StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.ABORTED, StatusCode.RESOURCE_EXHAUSTED}
_TOO_LARGE = re.compile(r"(CLIENT: Received|Sent|trying to send) message larger than max \(\d+ vs\. (\d+)\)")


def size_limit_met(error: grpc.aio.AioRpcError) -> int | None:
    """The limit, if a message was too large for a sender or a client. The server may be passing on another's."""
    found = _TOO_LARGE.search(error.details() or "") if error.code() == StatusCode.RESOURCE_EXHAUSTED else None
    return int(found[2]) if found else None


def as_error(system: str, error: grpc.aio.AioRpcError, redact: Redact) -> ReachError:
    status = error.code()
    details = {"grpc_status": status.name}
    if status == StatusCode.UNAUTHENTICATED:
        message = f"{system} refused the gateway's credential ({status.name}). An operator must fix its identity."
        return ReachError("upstream_failed", message, details=details)
    too_large = size_limit_met(error) is not None  # that may be the answer of a method that ran
    refused = status in _REFUSALS and not too_large
    code, verb = ("upstream_rejected", "refused the call") if refused else ("upstream_failed", "failed")
    text = as_detail(error.details() or "", redact)
    return ReachError(
        "deadline_exceeded" if status == StatusCode.DEADLINE_EXCEEDED else code,
        f"{system} {verb} with {status.name}{f': {text}' if text else '.'}",
        retryable=status in _PASSING and not too_large,
        details=details,
    )
