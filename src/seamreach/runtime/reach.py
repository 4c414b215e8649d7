"""`Reach`: how an agent calls actions, through a running gateway or one in its own process."""

import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self, TypedDict, Unpack

import msgspec

from seamreach.core.config import ConfigSource
from seamreach.core.traces import current_traceparent
from seamreach.governance.audit import new_request_id
from seamreach.reach.envelope import ActionInfo, BatchAnswer, CallContext, Envelope, Failure, encode_envelope
from seamreach.reach.exports.download import export_id, save
from seamreach.reach.remote import RemoteGateway
from seamreach.reach.waiting import Queues


class _Gateway(Protocol):
    async def invoke(self, envelope: Envelope) -> Any: ...

    async def batch(self, body: bytes) -> BatchAnswer: ...

    async def actions(self) -> list[ActionInfo]: ...

    def export(self, identifier: str) -> AsyncGenerator[bytes, None]: ...

    async def aclose(self) -> None: ...


class ContextOptions(TypedDict, total=False):
    trace_id: str | None
    user_stamp: str | None
    deadline_ms: int | None
    repeat: bool
    dry_run: bool


class Reach:
    """Works with or without `async with`.

    `key` is the agent's key, by default from `SEAMREACH_KEY`. With `signing_key`, each request is signed as `agent`.
    """

    def __init__(
        self, url: str, *, key: str | None = None, agent: str | None = None, signing_key: str | bytes | None = None
    ) -> None:
        key = os.environ.get("SEAMREACH_KEY") if key is None else key
        self._connect(RemoteGateway(url, key=key, agent=agent, signing_key=signing_key))

    @classmethod
    def local(cls, config: ConfigSource, *, agent: str, data: str | os.PathLike[str] | None = None) -> Self:
        """Calls as `agent` with no server, under the same rules. Records go to `data`, or beside the config."""
        from seamreach.runtime.local import LocalGateway

        reach = cls.__new__(cls)
        reach._connect(LocalGateway(config, agent=agent, data=None if data is None else Path(data)))
        return reach

    def _connect(self, gateway: _Gateway) -> None:
        self._gateway = gateway
        self._queues = Queues()

    async def invoke(
        self,
        /,
        action: str,
        params: Mapping[str, Any] | None = None,
        *,
        request_id: str | None = None,
        wait: float | None = None,
        **context: Unpack[ContextOptions],
    ) -> Any:
        """Returns the action's data, or raises `ReachError`.

        For up to `wait` seconds, a call that a budget, a rate, an outage or an approval holds back queues for its turn.
        """
        envelope = Envelope(action, dict(params or {}), request_id, context=_context(context))
        if not wait:
            return await self._gateway.invoke(envelope)
        envelope.request_id = request_id or new_request_id()
        return await self._queues.send(action, partial(self._gateway.invoke, envelope), wait_s=wait)

    async def batch(
        self, /, calls: Sequence[Mapping[str, Any]], *, request_id: str | None = None, **context: Unpack[ContextOptions]
    ) -> dict[str, Any]:
        """For each call's `id`, its data, or the `ReachError` that it ended in."""
        batch = {"calls": calls, "request_id": request_id or new_request_id(), "context": _context(context)}
        answer = await self._gateway.batch(encode_envelope(batch))
        return {
            name: result["data"] if result["ok"] else msgspec.convert(result, Failure).as_error()
            for name, result in answer.results.items()
        }

    async def actions(self) -> list[ActionInfo]:
        """The actions that this agent may call."""
        return await self._gateway.actions()

    async def download(self, export: str | Mapping[str, Any], to: str | os.PathLike[str]) -> Path:
        """Saves an export, given as its action's result or its `export_id`. The file appears whole or not at all."""
        return await save(self._gateway.export(export_id(export)), to)

    async def aclose(self) -> None:
        await self._gateway.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _context(options: ContextOptions) -> CallContext:
    return CallContext(**options | {"trace_id": options.get("trace_id") or current_traceparent()})
