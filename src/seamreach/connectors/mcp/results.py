"""Reads what a tool call ended with, as a result or an error, and says whether the tool can have run."""

from typing import Any

from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import HEADER_MISMATCH, INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_PROTOCOL_VERSION, CallToolResult

from seamreach.connector_api import ReachError, redact_json
from seamreach.connectors.details import Redact, as_detail
from seamreach.connectors.mcp.http import Exchange
from seamreach.connectors.mcp.session import describe
from seamreach.core import exact_json

MAX_DETAIL_BYTES = 16_000
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"


def as_result(system: str, result: CallToolResult, redact: Redact) -> dict[str, Any]:
    data = result.model_dump(by_alias=True, exclude_none=True, exclude={"result_type", "is_error"})
    data.get("_meta", {}).pop(_SERVER_INFO, None)
    if not data.get("_meta"):
        data.pop("_meta", None)
    for block in data["content"]:
        _describe_binary(block, "data")
        _describe_binary(block.get("resource", {}), "blob")
    if not result.is_error:
        return data
    text = "\n".join(block["text"] for block in data["content"] if block["type"] == "text")
    structured = exact_json.encode({key: data[key] for key in data.keys() & {"structuredContent"}}).decode()
    details = exact_json.decode(redact_json(structured, redact)) if len(structured) <= MAX_DETAIL_BYTES else {}
    message = f"{system} reported an error: {as_detail(text, redact) or 'it gave no reason.'}"
    raise ReachError("upstream_rejected", message, details=details)


def is_stale(error: MCPError, exchange: Exchange, *, modern: bool) -> bool:
    """Whether the server turned the request away unread, because it has changed since the session opened."""
    if modern:
        return exchange.status == 400 and error.code in (HEADER_MISMATCH, UNSUPPORTED_PROTOCOL_VERSION)
    # Many servers answer 400, not 404, to a session that they have forgotten.
    return isinstance(error, SessionNotFoundError) or (exchange.status == 400 and error.code != INVALID_PARAMS)


def never_ran(exchange: Exchange) -> bool:
    return exchange.unsent or exchange.status in (401, 407)


def as_error(system: str, error: MCPError, exchange: Exchange, redact: Redact) -> ReachError:
    status, reason = exchange.status or 200, as_detail(describe(error, exchange), redact)
    if status in (401, 407):
        return ReachError("upstream_failed", f"{system} failed: {reason}.")
    if 400 <= status < 500 or (status == 200 and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)):
        code, verb, passing = "upstream_rejected", "refused the call", status in (408, 429)
    else:
        code, verb, passing = "upstream_failed", "failed", status >= 500 or isinstance(error, ConnectionClosedError)
    return ReachError(code, f"{system} {verb}: {reason}.", retryable=passing, retry_after_ms=exchange.retry_after_ms)


def _describe_binary(holder: dict[str, Any], key: str) -> None:
    if isinstance(holder.get(key), str):
        holder.update(binary=True, bytes=len(holder.pop(key).rstrip("=")) * 3 // 4)
