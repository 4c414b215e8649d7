"""What the processes of one gateway tell each other: which are running, and what operators have switched off."""

import asyncio
import os
import socket
from secrets import token_hex

import msgspec

from seamreach.core.store import Store
from seamreach.core.store.cluster_state import ClusterState, PolledClusterState
from seamreach.governance.calls import Governance
from seamreach.governance.limits.breaker import SharedBreakers
from seamreach.llm.health import Health
from seamreach.reach.health import Systems

PREFIX = "nodes/"
HEARTBEAT_S = 1.5
EXPIRY_S = 5.0


class Membership:
    def __init__(self, board: ClusterState, systems: Systems) -> None:
        self.key = f"{PREFIX}{socket.gethostname()}-{os.getpid()}-{token_hex(2)}"
        self.nodes = {self.key}
        self._board = board
        self._systems = systems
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


SUSPENDED, DRAINED = "suspended/", "drained/"


class Controls:
    """An operator's switches: a suspended agent, a drained instance. They are kept in the store until undone."""

    def __init__(self, store: Store, board: ClusterState, governance: Governance, systems: Systems) -> None:
        self.suspended = governance.suspended
        self._systems = systems
        # The switches are never kept in etcd, as a node must be able to start without it.
        self._owns_board = not isinstance(board, PolledClusterState)
        self._board = PolledClusterState(store) if self._owns_board else board

    async def load(self) -> None:
        self._board.follow(SUSPENDED, self._hear_suspension)
        self._board.follow(DRAINED, self._hear_drain)
        await self._board.loaded()

    async def suspend(self, agent: str, *, by: str | None) -> None:
        """With no `by`, lets it call again. Raises `StoreError` if the other nodes cannot be told yet."""
        self._board.put(SUSPENDED + agent, by)
        await self._board.flush()

    async def drain(self, connector: str, instance: str, *, by: str | None) -> None:
        self._board.put(DRAINED + msgspec.json.encode([connector, instance]).decode(), by)
        await self._board.flush()

    async def aclose(self) -> None:
        if self._owns_board:
            await self._board.aclose()

    def _hear_suspension(self, key: str, by: str | None) -> None:
        if by is None:
            self.suspended.pop(key.removeprefix(SUSPENDED), None)
        else:
            self.suspended[key.removeprefix(SUSPENDED)] = by

    def _hear_drain(self, key: str, by: str | None) -> None:
        connector, instance = msgspec.json.decode(key.removeprefix(DRAINED), type=tuple[str, str])
        self._systems.set_drained(connector, instance, is_drained=by is not None)
