"""Carries numbers past the MCP SDK, which reads and writes each of them as a float."""

from contextlib import suppress
from typing import Any

from seamreach.core import exact_json

_ARGUMENTS = "seamreach/exact_arguments"


def exact_meta(arguments: dict[str, Any]) -> dict[str, str]:
    """What a call's `_meta` must hold for `with_exact_arguments`: the arguments as text, if a float would round any."""
    return {_ARGUMENTS: exact_json.encode(arguments).decode()} if exact_json.holds_exact(arguments) else {}


def with_exact_arguments(request: bytes) -> bytes:
    """The request that the SDK wrote, with the arguments from `exact_meta` in place of the rounded ones."""
    if _ARGUMENTS.encode() not in request:
        return request
    message = exact_json.decode(request)
    if text := message.get("params", {}).get("_meta", {}).pop(_ARGUMENTS, None):
        message["params"]["arguments"] = exact_json.decode(text)
    return exact_json.encode(message)


def exact_result(response: bytes | str) -> dict[str, Any] | None:
    """The result in a JSON-RPC response, if the SDK would round one of its numbers."""
    with suppress(ValueError, RecursionError):
        message = exact_json.decode(response)
        if isinstance(message, dict) and exact_json.holds_exact(result := message.get("result")):
            return result if isinstance(result, dict) else None
    return None
