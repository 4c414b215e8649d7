"""The live state of every connector, and the checks that keep it current. It outlives a change of config."""

import asyncio
from collections import defaultdict

import msgspec

from seamreach.governance.limits.breaker import SharedBreakers
from seamreach.reach.catalog import Catalog
from seamreach.reach.connector import BaseConnector
from seamreach.reach.health.instance import Instance
from seamreach.reach.health.system import System
from seamreach.reach.resources import Resources

HEALTH = "health/"


class Systems:
    def __init__(self, resources: Resources) -> None:
        self.by_name: dict[str, System] = {}
        self._board = resources.board
        self._replaced: dict[BaseConnector, System] = {}
        """Connectors that have left the config, while calls may still run on them."""
        self._checking: dict[BaseConnector, asyncio.Task[None]] = {}
        self._rechecking: set[asyncio.Task[None]] = set()
        self._breakers: SharedBreakers | None = None
        self._nodes = 1
        self._drained: defaultdict[str, set[str]] = defaultdict(set)

    def of(self, connector: BaseConnector) -> System:
        system = self.by_name.get(connector.name)
        if system and system.connector is connector:
            return system
        return self._replaced.get(connector) or System(connector)

    def forget(self, connector: BaseConnector) -> None:
        """The last call on a connector that has left the config has ended."""
        self._replaced.pop(connector, None)

    def apply(self, catalog: Catalog) -> None:
        systems = dict(self.by_name)
        for name, system in self.by_name.items():
            if (connector := catalog.connectors.get(name)) is not system.connector:
                self._replaced[system.connector] = system
                systems[name] = system.successor(connector) if connector else system
        self.by_name = {name: systems.get(name) or System(connector) for name, connector in catalog.connectors.items()}
        for connector in self._checking.keys() - set(catalog.connectors.values()):
            self._checking.pop(connector).cancel()
        for name, connector in catalog.connectors.items():
            system = self.by_name[name]
            system.drained = self._drained[name]
            system.adopt(connector)
            system.divide_among(self._nodes)
            if self._breakers:
                self._breakers.add(f"connectors/{name}", system.breaker)
                system.on_verdict = self._tell_verdict
            if connector.has_probe and connector not in self._checking:
                self._checking[connector] = asyncio.create_task(_keep_checking(system))

    def share(self, breakers: SharedBreakers) -> None:
        """From the next `apply`, with the other workers and nodes."""
        self._breakers = breakers
        self._board.follow(HEALTH, self._hear_verdict)

    def divide_among(self, nodes: int) -> None:
        self._nodes = nodes
        for system in self.by_name.values():
            system.divide_among(nodes)

    def set_drained(self, connector: str, instance: str, *, is_drained: bool) -> None:
        """It holds for an instance that is not there yet, too."""
        drained = self._drained[connector]
        (drained.add if is_drained else drained.discard)(instance)
        if system := self.by_name.get(connector):
            system.refresh()

    async def aclose(self) -> None:
        tasks = [*self._checking.values(), *self._rechecking]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _tell_verdict(self, system: System, instance: Instance) -> None:
        key = HEALTH + msgspec.json.encode([system.connector.name, instance.name]).decode()
        ttl_s = max(5.0, system.connector.settings.health.interval_ms / 1000 * 2)
        self._board.put(key, "out" if instance.ejected else None, ttl_s=ttl_s)

    def _hear_verdict(self, key: str, value: str | None) -> None:
        """One check here confirms another node's verdict, so that a node with a bad network cannot speak for all."""
        connector, name = msgspec.json.decode(key.removeprefix(HEALTH), type=tuple[str, str])
        system = self.by_name.get(connector)
        if system and system.connector.has_probe and (instance := system.instances.get(name)):
            if instance.ejected == (value is not None):
                return
            instance.failed_checks = max(instance.failed_checks, system.connector.settings.health.failures - 1)
            self._rechecking.add(task := asyncio.create_task(system.check_one(instance)))
            task.add_done_callback(self._rechecking.discard)


async def _keep_checking(system: System) -> None:
    while True:
        # The wait comes first, so that a short command probes nothing.
        await asyncio.sleep(system.connector.settings.health.interval_ms / 1000)
        await system.check()
