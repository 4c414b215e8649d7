"""Reads what a tool call ended with, as a result or an error, and says whether the tool can have run."""

import json
from collections.abc import Callable
from typing import Any

import httpx2
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import HEADER_MISMATCH, INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_PROTOCOL_VERSION, CallToolResult

from seamreach.audit import redact_json
from seamreach.reach.connectors.mcp.http import CredentialError, Exchange
from seamreach.reach.connectors.mcp.session import describe
from seamreach.reach.errors import ReachError

MAX_ERROR_CHARS = 1_000
MAX_DETAIL_BYTES = 16_000
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"

Redact = Callable[[str], str]


def as_result(system: str, result: CallToolResult, redact: Redact) -> dict[str, Any]:
    data = result.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"result_type", "is_error"})
    data.get("_meta", {}).pop(_SERVER_INFO, None)
    if not data.get("_meta"):
        data.pop("_meta", None)
    for block in data["content"]:
        _describe_binary(block, "data")
        _describe_binary(block.get("resource", {}), "blob")
    if not result.is_error:
        return data
    text = "\n".join(block["text"] for block in data["content"] if block["type"] == "text")
    structured = result.model_dump_json(by_alias=True, include={"structured_content"}, exclude_none=True)
    details = json.loads(redact_json(structured, redact)) if len(structured) <= MAX_DETAIL_BYTES else {}
    message = f"{system} reported an error: {bounded(text, redact) or 'it gave no reason.'}"
    raise ReachError("upstream_rejected", message, details=details)


def is_stale(error: MCPError, exchange: Exchange, *, modern: bool) -> bool:
    """Whether the server turned the request away unread, because it has changed since the session opened."""
    if modern:
        return exchange.status == 400 and error.code in (HEADER_MISMATCH, UNSUPPORTED_PROTOCOL_VERSION)
    # Many servers answer 400, not 404, to a session that they have forgotten.
    return isinstance(error, SessionNotFoundError) or (exchange.status == 400 and error.code != INVALID_PARAMS)


def never_ran(error: MCPError, exchange: Exchange) -> bool:
    unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | CredentialError)
    return exchange.status in (401, 407) or (unsent and exchange.status is None)


def as_error(system: str, error: MCPError, exchange: Exchange, redact: Redact) -> ReachError:
    status, reason = exchange.status or 200, bounded(describe(error, exchange), redact)
    if status in (401, 407):
        return ReachError("upstream_failed", f"{system} failed: {reason}.")
    broke = isinstance(error, ConnectionClosedError)
    if 400 <= status < 500 or (status == 200 and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)):
        return ReachError("upstream_rejected", f"{system} refused the call: {reason}.", retryable=status in (408, 429))
    return ReachError("upstream_failed", f"{system} failed: {reason}.", retryable=broke or status >= 500)


def bounded(text: str, redact: Redact) -> str:
    return redact(text).strip()[:MAX_ERROR_CHARS]  # in this order, as a cut could leave half of a secret


def _describe_binary(holder: dict[str, Any], key: str) -> None:
    if isinstance(holder.get(key), str):
        holder.update(binary=True, bytes=len(holder.pop(key).rstrip("=")) * 3 // 4)
