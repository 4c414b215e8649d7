"""Actions as tools. A refusal is a result that the model reads, and not an error that its client may swallow."""

from collections.abc import Callable
from typing import Any

import msgspec

from seamreach.access.callers import Caller
from seamreach.reach.call import Call
from seamreach.reach.envelope import ActionInfo, Envelope, Failure, decode_request
from seamreach.reach.errors import ReachError
from seamreach.reach.names import tool_name
from seamreach.runtime.gateway import Snapshot
from seamreach.server.mcp import messages
from seamreach.server.mcp.messages import INVALID_PARAMS, REQUEST_ID, Meta, Params, RpcError
from seamreach.traces import valid_traceparent

PAGE_SIZE = 1000
_NO_META = Meta()
_EXAMPLE = '{"name": "crm_contact_read", "arguments": {"id": "C-1"}}'


def read_params(raw: msgspec.Raw) -> Params:
    try:
        return decode_request(bytes(raw), messages.read_params, _arguments_of, example=_EXAMPLE)
    except ReachError as error:
        raise RpcError(INVALID_PARAMS, error.message) from None


def listing(snapshot: Snapshot, caller: Caller, cursor: str | None) -> dict[str, Any]:
    # The cursor is a name, so that a reload between two pages repeats and skips nothing.
    actions = sorted((a for a in snapshot.catalog.open_to(caller) if a.name > (cursor or "")), key=lambda a: a.name)
    page = {"tools": [_tool(action) for action in actions[:PAGE_SIZE]]}
    return page | {"nextCursor": actions[PAGE_SIZE - 1].name} if len(actions) > PAGE_SIZE else page


async def call(
    snapshot: Snapshot, caller: Caller, params: Params, watch_caller: Callable[[], None] | None
) -> dict[str, Any]:
    if not params.name or len(params.name) > 256 or not params.name.isprintable():
        raise RpcError(INVALID_PARAMS, "params.name must be the name of a tool.")
    meta, action = params.meta or _NO_META, snapshot.catalog.tools.get(params.name)
    # A JSON-RPC id is never a request id: clients reuse them, and repeat a call under a new one.
    envelope = Envelope(action.name if action else params.name, params.arguments, meta.request_id, context=meta.context)
    made = Call(envelope, via="mcp", trace=valid_traceparent(meta.traceparent))
    made.watch_caller = watch_caller
    try:
        data = await snapshot.pipeline.run(caller, made)
    except ReachError as error:
        if error.code == "action_not_found":
            raise RpcError(INVALID_PARAMS, error.message, {REQUEST_ID: made.request_id}) from None
        return _refusal(error)
    text = bytes(data).decode()
    return {
        "content": [{"type": "text", "text": text}],
        "structuredContent": data if text[0] == "{" else {"result": data},  # older revisions take only an object
        "isError": False,
        "_meta": {REQUEST_ID: made.request_id},
    }


def _refusal(error: ReachError) -> dict[str, Any]:
    text = str(error)
    if error.alternatives:
        text += f" Tools that may serve instead: {', '.join(map(tool_name, error.alternatives))}."
    return {
        "content": [{"type": "text", "text": f"{text} (request {error.request_id})"}],
        "structuredContent": {"error": Failure.of(error).error},
        "isError": True,
        "_meta": {REQUEST_ID: error.request_id},
    }


def _tool(action: ActionInfo) -> dict[str, Any]:
    return {
        "name": tool_name(action.name),
        "title": action.name,
        "description": action.description or action.name,
        "inputSchema": {"properties": {}, **action.params},
        "annotations": {
            "readOnlyHint": action.effect == "read",
            "destructiveHint": action.effect != "read",
            "idempotentHint": action.effect != "write",
            "openWorldHint": True,
        },
    }


def _arguments_of(params: Params) -> list[Any]:
    return [params.arguments or {}]
