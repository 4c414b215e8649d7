"""The running gateway: what outlives a change of config, and the one snapshot that is built from the config."""

from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from seamreach.access.directory import Directory
from seamreach.audit import AuditLog, Record
from seamreach.config import ConfigSource
from seamreach.reach.announcer import Announcer
from seamreach.reach.catalog import Catalog
from seamreach.reach.health.systems import Systems
from seamreach.reach.pipeline import Pipeline
from seamreach.reach.resources import Resources
from seamreach.reach.upkeep import Upkeep
from seamreach.runtime.config import Config, read_config
from seamreach.secrets import Secrets
from seamreach.secrets.logs import scrubbing_logs
from seamreach.store.sqlite import SqliteStore

DATA_FOLDER = ".seamreach"


@dataclass(frozen=True)
class Snapshot:
    """Everything that one version of the config decides. A call takes it once, and finishes on it."""

    config: Config
    directory: Directory
    catalog: Catalog
    pipeline: Pipeline


class Gateway:
    """`data` is the store's folder: by default `.seamreach`, beside the config.

    With `strict`, every key and credential must be readable at the start. Without it, one that is missing fails
    only the calls that need it.
    """

    snapshot: Snapshot

    def __init__(self, config_source: ConfigSource, *, data: Path | None = None, strict: bool = True) -> None:
        self._config = read_config(config_source)
        self._strict = strict
        self._closing = AsyncExitStack()
        self.data = data or self._config.document.folder / DATA_FOLDER
        self.resources = _resources(self._config, self.data)

    async def __aenter__(self) -> Self:
        resources = self.resources
        async with AsyncExitStack() as stack:
            stack.enter_context(scrubbing_logs(resources.secrets.redactor))
            stack.callback(resources.secrets.close)
            self.snapshot = await _build_snapshot(self._config, resources, strict=self._strict)
            stack.push_async_callback(self.snapshot.catalog.aclose)
            await resources.store.open()
            stack.push_async_callback(resources.aclose)
            self._apply(self.snapshot)
            self._closing = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def records(self, identifier: str) -> list[Record]:
        """The records of a request id, or else of a trace id, oldest first."""
        return await self.resources.audit.by_request_or_trace(identifier)

    async def aclose(self) -> None:
        await self._closing.aclose()

    def _apply(self, snapshot: Snapshot) -> None:
        """Tells what runs in the background about the config in force."""
        shared, settings = self.resources.shared, snapshot.config.reach
        shared(Announcer).apply(settings.notify)
        shared(Upkeep).apply(settings.retention)
        shared(Systems).apply(snapshot.catalog)


async def check_config(source: ConfigSource) -> Config:
    """Checks all that a gateway checks when it starts, without opening a store or a socket."""
    config = read_config(source)
    resources = _resources(config, config.document.folder / DATA_FOLDER)
    with closing(resources.secrets):
        snapshot = await _build_snapshot(config, resources, strict=True)
        await snapshot.catalog.aclose()
    return config


def _resources(config: Config, data: Path) -> Resources:
    folder, store = config.document.folder, SqliteStore(data)
    secrets = Secrets(folder, vault=config.access.vault)
    return Resources(folder=folder, secrets=secrets, store=store, audit=AuditLog(store))


async def _build_snapshot(config: Config, resources: Resources, *, strict: bool) -> Snapshot:
    catalog = Catalog()
    try:
        with config.document.locating():
            await catalog.load(config.reach, resources, strict=strict)
            catalog.check_identities(config.access)
            directory = Directory(config.access, secrets=resources.secrets, store=resources.store, http=resources.http)
            await directory.load(strict=strict)
    except BaseException:
        await catalog.aclose()
        raise
    return Snapshot(config, directory, catalog, Pipeline(catalog, resources))
