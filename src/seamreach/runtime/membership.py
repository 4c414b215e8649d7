"""Makes this process one of several that act as one gateway: they divide the limits, and share what is down."""

import asyncio
import os
import socket
from secrets import token_hex

from seamreach.governance.limits.breaker import SharedBreakers
from seamreach.llm.health import Health
from seamreach.reach.health.systems import Systems
from seamreach.reach.resources import Resources

PREFIX = "nodes/"
HEARTBEAT_S = 1.5
EXPIRY_S = 5.0


class Membership:
    def __init__(self, resources: Resources) -> None:
        self.key = f"{PREFIX}{socket.gethostname()}-{os.getpid()}-{token_hex(2)}"
        self.nodes = {self.key}
        self._board = resources.board
        self._systems = resources.shared(Systems)
        self._beating: asyncio.Task[None] | None = None

    async def join(self, models: Health) -> None:
        breakers = SharedBreakers(self._board)
        models.on_new = breakers.add
        self._systems.share(breakers)
        self._board.follow(PREFIX, self._count)
        self._beating = asyncio.create_task(self._beat())
        await self._board.loaded()

    async def aclose(self) -> None:
        if self._beating is not None:
            self._beating.cancel()
            self._board.put(self.key, None)

    def _count(self, key: str, value: str | None) -> None:
        self.nodes = (self.nodes - {key} if value is None else self.nodes | {key}) | {self.key}
        self._systems.divide_among(len(self.nodes))

    async def _beat(self) -> None:
        while True:
            self._board.put(self.key, "up", ttl_s=EXPIRY_S)
            await asyncio.sleep(HEARTBEAT_S)
