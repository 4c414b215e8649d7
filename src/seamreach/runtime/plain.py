"""The seam on its own, with no store. It looks for a config edit when a request comes, so nothing runs between."""

from seamreach.core.config import ConfigSource
from seamreach.core.errors import ConfigError
from seamreach.core.secrets import Secrets
from seamreach.llm.models import Equipment, Models
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import Stream
from seamreach.runtime.config import Config
from seamreach.runtime.reloading import FIXED_AT_START, Source


class PlainModels:
    def __init__(self, config: ConfigSource, equipment: Equipment) -> None:
        self._source = Source(config)
        self._equipment = equipment
        first = self._source.read()
        self._secrets = Secrets(first.document.folder, vault=first.access.vault)
        self._vault = first.access.vault
        self._adopt(first)

    def stream(self, request: ChatRequest) -> Stream:
        return self._current().stream(request)

    async def models(self) -> Models:
        return self._current()

    async def reload(self) -> None:
        self._reload(quietly=False)

    async def aclose(self) -> None:
        self._secrets.close()
        await self._equipment.http.aclose()

    def _current(self) -> Models:
        if self._source.watch.changed():
            self._reload(quietly=True)
        return self._models

    def _reload(self, *, quietly: bool) -> None:
        with self._source.editing(quietly=quietly):
            if config := self._source.read_edit(quietly=quietly):
                self._adopt(config)
                self._source.applied()

    def _adopt(self, config: Config) -> None:
        with config.document.locating():
            if config.access.vault != self._vault:
                raise ConfigError(FIXED_AT_START, ("vault",))
            self._models = Models(config.seam, self._equipment, secrets=self._secrets, folder=config.document.folder)
        self._equipment.health.apply(config.seam.recovery.breaker)
