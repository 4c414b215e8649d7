"""A gateway inside the caller's own process, for one agent."""

import asyncio
from pathlib import Path
from typing import Any

import msgspec

from seamreach.config import ConfigSource
from seamreach.reach.call import Call
from seamreach.reach.envelope import ActionInfo, Envelope, decode_envelope, encode_envelope, salvage_envelope
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway, Snapshot


class LocalGateway:
    """Opens on first use, and again after it is closed."""

    def __init__(self, config: ConfigSource, *, agent: str, data: Path | None) -> None:
        self._config = config
        self._agent = agent
        self._data = data
        self._gateway: Gateway | None = None
        self._opening = asyncio.Lock()

    async def open(self) -> Snapshot:
        if self._gateway is None:
            async with self._opening:
                if self._gateway is None:
                    self._gateway = await Gateway(self._config, data=self._data, strict=False).__aenter__()
        return self._gateway.snapshot

    async def invoke(self, envelope: Envelope) -> Any:
        snapshot = await self.open()
        caller = snapshot.directory.agent(self._agent)
        body = b""
        try:
            envelope = decode_envelope(body := encode_envelope(envelope))  # the same values and limits as over HTTP
        except ReachError as error:
            await snapshot.pipeline.refuse(caller, Call(salvage_envelope(body), via="local"), error)
        return msgspec.json.decode(await snapshot.pipeline.run(caller, Call(envelope, via="local")))

    async def actions(self) -> list[ActionInfo]:
        snapshot = await self.open()
        return list(snapshot.catalog.open_to(snapshot.directory.agent(self._agent)))

    async def aclose(self) -> None:
        gateway, self._gateway, self._opening = self._gateway, None, asyncio.Lock()
        if gateway is not None:
            await gateway.aclose()
