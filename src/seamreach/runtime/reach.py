"""`Reach`: how an agent calls actions, through a running gateway or one in its own process."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, Self

from seamreach.config import ConfigSource
from seamreach.reach.envelope import ActionInfo, CallContext, Envelope
from seamreach.reach.remote import RemoteGateway


class _Gateway(Protocol):
    async def invoke(self, envelope: Envelope) -> Any: ...

    async def actions(self) -> list[ActionInfo]: ...

    async def aclose(self) -> None: ...


class Reach:
    """Works with or without `async with`. `key` is the agent's key, by default from `SEAMREACH_KEY`."""

    def __init__(self, url: str, *, key: str | None = None) -> None:
        self._gateway: _Gateway = RemoteGateway(url, key=os.environ.get("SEAMREACH_KEY") if key is None else key)

    @classmethod
    def local(cls, config: ConfigSource, *, agent: str, data: str | os.PathLike[str] | None = None) -> Self:
        """Calls as `agent` with no server, under the same rules. Records go to `data`, or beside the config."""
        from seamreach.runtime.local import LocalGateway

        reach = cls.__new__(cls)
        reach._gateway = LocalGateway(config, agent=agent, data=None if data is None else Path(data))
        return reach

    async def invoke(
        self,
        action: str,
        params: Mapping[str, Any] | None = None,
        *,
        request_id: str | None = None,
        trace_id: str | None = None,
        user_stamp: str | None = None,
        deadline_ms: int | None = None,
    ) -> Any:
        """Returns the action's data, or raises `ReachError`."""
        context = CallContext(trace_id, user_stamp, deadline_ms)
        return await self._gateway.invoke(Envelope(action, dict(params or {}), request_id, context=context))

    async def actions(self) -> list[ActionInfo]:
        """The actions that this agent may call."""
        return await self._gateway.actions()

    async def aclose(self) -> None:
        await self._gateway.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
