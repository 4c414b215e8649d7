"""The live state of every connector, and the checks that keep it current. It outlives a change of config."""

import asyncio

from seamreach.reach.catalog import Catalog
from seamreach.reach.connector import BaseConnector
from seamreach.reach.health.system import System
from seamreach.reach.resources import Resources


class Systems:
    def __init__(self, resources: Resources) -> None:
        self.by_name: dict[str, System] = {}
        self._redactor = resources.secrets.redactor
        self._checking: dict[BaseConnector, asyncio.Task[None]] = {}

    def of(self, connector: BaseConnector) -> System:
        # A call that is finishing on an earlier config may name a connector that has gone.
        return self.by_name.get(connector.name) or System(connector, self._redactor)

    def apply(self, catalog: Catalog) -> None:
        self.by_name = {name: self.of(connector) for name, connector in catalog.connectors.items()}
        for connector in self._checking.keys() - set(catalog.connectors.values()):
            self._checking.pop(connector).cancel()
        for name, connector in catalog.connectors.items():
            self.by_name[name].adopt(connector)
            if connector.has_probe and connector not in self._checking:
                self._checking[connector] = asyncio.create_task(_keep_checking(self.by_name[name]))

    async def aclose(self) -> None:
        for task in self._checking.values():
            task.cancel()
        await asyncio.gather(*self._checking.values(), return_exceptions=True)


async def _keep_checking(system: System) -> None:
    while True:
        # The wait comes first, so that a short command probes nothing.
        await asyncio.sleep(system.connector.settings.health.interval_ms / 1000)
        await system.check()
