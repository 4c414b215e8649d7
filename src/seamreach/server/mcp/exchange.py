"""Answers one MCP request. The `MCP-Protocol-Version` header says which era it belongs to."""

import asyncio
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from seamreach.access.callers import Caller
from seamreach.reach.batch import MAX_STEPS
from seamreach.reach.envelope import MAX_BYTES
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Snapshot
from seamreach.server.asgi import encode
from seamreach.server.mcp import messages, tools
from seamreach.server.mcp.messages import HANDSHAKE_VERSIONS, MODERN, Message, Params, RpcError

LIST_TTL_MS = 10_000
_CAPABILITIES: dict[str, Any] = {"tools": {}}
_ACCEPTED = 202, b""


class Exchange:
    __slots__ = ("_caller", "_headers", "_is_modern", "_snapshot", "_version", "_watch_caller")

    def __init__(
        self,
        snapshot: Snapshot,
        caller: Caller,
        headers: Mapping[bytes, bytes],
        watch_caller: Callable[[], None] | None,
    ) -> None:
        self._snapshot = snapshot
        self._caller = caller
        self._headers = headers
        self._watch_caller = watch_caller
        self._version = headers.get(b"mcp-protocol-version", b"2025-03-26").decode("latin-1")
        self._is_modern = self._version not in HANDSHAKE_VERSIONS

    async def answer(self, body: bytes) -> tuple[int, bytes]:
        """The HTTP status and body."""
        if len(body) > MAX_BYTES:
            raise ReachError("too_large", f"The request is over {MAX_BYTES:,} bytes. Send less in one call.")
        try:
            message = messages.read_message(body)
        except msgspec.ValidationError as error:
            if self._version == "2025-03-26" and body.lstrip().startswith(b"["):  # the one revision with batches
                return await self._answer_all(body)
            return 400, RpcError(messages.INVALID_REQUEST, f"Not a JSON-RPC request: {error}.").encoded(UNSET)
        except (ValueError, RecursionError) as error:
            return 400, RpcError(messages.PARSE_ERROR, f"Not JSON that can be read: {error}.").encoded(UNSET)
        if message.id is UNSET or message.method is None:
            return _ACCEPTED
        try:
            return 200, encode({"jsonrpc": "2.0", "id": message.id, "result": await self._result(message)})
        except RpcError as error:
            status = 200 if not self._is_modern else 404 if error.code == messages.METHOD_NOT_FOUND else 400
            return status, error.encoded(message.id)

    async def _answer_all(self, body: bytes) -> tuple[int, bytes]:
        try:
            members = [bytes(member) for member in msgspec.json.decode(body, type=list[Raw])]
        except (ValueError, RecursionError):
            members = []
        if not 0 < len(members) <= MAX_STEPS or any(member.startswith(b"[") for member in members):
            return 400, RpcError(messages.INVALID_REQUEST, f"A batch holds 1 to {MAX_STEPS} requests.").encoded(UNSET)
        answers = [answer for _, answer in await asyncio.gather(*map(self.answer, members)) if answer]
        return (200, b"[%s]" % b",".join(answers)) if answers else _ACCEPTED

    async def _result(self, message: Message) -> dict[str, Any]:
        method, params = message.method, tools.read_params(message.params)
        if self._is_modern:
            self._check_modern(message, params)
        if method == "tools/call":
            result = await tools.call(self._snapshot, self._caller, params, self._watch_caller)
        elif method == "tools/list":
            result = tools.listing(self._snapshot, self._caller, params.cursor)
            result |= {"ttlMs": LIST_TTL_MS, "cacheScope": "private"} if self._is_modern else {}
        elif method == "server/discover" and self._is_modern:
            result = {"supportedVersions": [MODERN], "capabilities": _CAPABILITIES, "ttlMs": 0, "cacheScope": "public"}
        elif method == "initialize" and not self._is_modern:
            version = params.version if params.version in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[0]
            result = {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _server_info()}
        elif method == "ping" and not self._is_modern:
            result = {}
        else:
            raise RpcError(messages.METHOD_NOT_FOUND, f"This server offers only tools, and not {method!r:.100}.")
        if self._is_modern:
            result["resultType"] = "complete"
            result.setdefault("_meta", {})[messages.SERVER_INFO] = _server_info()
        return result

    def _check_modern(self, message: Message, params: Params) -> None:
        meta = params.meta
        if meta is None or meta.version is None or meta.capabilities is None:
            if self._version == MODERN:
                raise RpcError(
                    messages.INVALID_PARAMS, "params._meta needs the protocolVersion and clientCapabilities."
                )
        else:
            stated = {"MCP-Protocol-Version": meta.version, "Mcp-Method": message.method}
            stated |= {"Mcp-Name": params.name} if message.method == "tools/call" and params.name else {}
            for name, value in stated.items():
                if messages.header_text(self._headers.get(name.lower().encode(), b"")) != value:
                    raise RpcError(messages.HEADER_MISMATCH, f"The header {name} must say what the body says.")
        if self._version != MODERN:
            known = {"supported": [MODERN, *HANDSHAKE_VERSIONS], "requested": self._version}
            raise RpcError(messages.UNSUPPORTED_VERSION, "This revision of MCP is not supported.", known)


@cache
def _server_info() -> dict[str, str]:
    from importlib.metadata import version

    return {"name": "seamreach", "version": version("seamreach")}
