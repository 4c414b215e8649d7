"""An operator's switches: a suspended agent, a drained instance. They are kept in the store, and last until undone."""

import msgspec

from seamreach.core.store.cluster_state import PolledClusterState
from seamreach.governance.budgets import Budgets
from seamreach.governance.calls import Governance
from seamreach.reach.announcer import Announcer
from seamreach.reach.health.systems import Systems
from seamreach.reach.resources import Resources

SUSPENDED, DRAINED = "suspended/", "drained/"


class Controls:
    def __init__(self, resources: Resources) -> None:
        self.suspended = resources.shared(governance_of).suspended
        self._systems = resources.shared(Systems)
        # Never on etcd, which a node must be able to start without.
        self._owns_board = not isinstance(resources.board, PolledClusterState)
        self._board = PolledClusterState(resources.store) if self._owns_board else resources.board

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


def governance_of(resources: Resources) -> Governance:
    return Governance(resources.audit, resources.shared(_budgets_of))


def _budgets_of(resources: Resources) -> Budgets:
    announcer = resources.shared(Announcer)
    return Budgets(resources.store, on_warning=lambda text, facts: announcer.announce("budget", text, **facts))
