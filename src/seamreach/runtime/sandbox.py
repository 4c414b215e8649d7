"""Connectors and the pipeline with no gateway around them: a temporary store, no agents, and nobody to notify."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seamreach.core import exact_json
from seamreach.core.secrets import Secrets
from seamreach.core.secrets.logs import scrubbing_logs
from seamreach.core.secrets.settings import VaultSettings
from seamreach.governance.access.callers import Caller, build_caller
from seamreach.governance.access.settings import DEFAULT_TENANT, AgentSettings
from seamreach.reach.call import Call
from seamreach.reach.catalog import Catalog
from seamreach.reach.envelope import CallContext, Envelope, decode_envelope, encode_envelope
from seamreach.reach.pipeline import Pipeline
from seamreach.reach.settings import ReachSettings
from seamreach.runtime.services import Services


@dataclass(frozen=True)
class Sandbox:
    """Some connectors, and the pipeline to call them through, for tests, drills, replays and connector services."""

    catalog: Catalog
    pipeline: Pipeline
    services: Services

    async def invoke(
        self, action: str, params: Mapping[str, Any] | None = None, *, caller: Caller | None = None, **context: Any
    ) -> Any:
        """Returns the action's data, or raises `ReachError`. By default it runs as each connector's first identity."""
        connectors = self.catalog.connectors.items()
        caller = caller or trusted_caller(
            "test", identities={name: next(iter(each.settings.identities), "") for name, each in connectors}
        )
        envelope = decode_envelope(
            encode_envelope(Envelope(action, dict(params or {}), context=CallContext(**context)))
        )
        return exact_json.decode(await self.pipeline.run(caller, Call(envelope, via="local")))


def trusted_caller(name: str, *, tenant: str = DEFAULT_TENANT, identities: Mapping[str, str] | None = None) -> Caller:
    """A caller that may call anything, with no budget and no policy."""
    agent = AgentSettings(allow=["*"], tenant=tenant, identities=dict(identities or {}))
    return build_caller(name, agent, {}, place=f"agents.{name}")


@asynccontextmanager
async def sandbox(
    connectors: Mapping[str, Mapping[str, Any]],
    *,
    folder: Path | None = None,
    vault: VaultSettings | None = None,
    connect: bool = True,
) -> AsyncIterator[Sandbox]:
    """Opens a sandbox on a config's `connectors`. Without `connect`, no system is probed or asked for its actions."""
    folder, catalog = folder or Path.cwd(), Catalog()
    async with AsyncExitStack() as stack:
        data = Path(stack.enter_context(TemporaryDirectory(prefix="seamreach-")))
        secrets = Secrets(folder, vault=vault)
        services = Services(secrets, folder=folder, data=data)
        stack.enter_context(scrubbing_logs(secrets.redactor))
        stack.callback(secrets.close)
        stack.push_async_callback(catalog.aclose)
        await services.store.open()
        stack.push_async_callback(services.aclose)
        settings = ReachSettings(connectors={name: dict(section) for name, section in connectors.items()})
        await catalog.load(settings, services.build_connector, strict=False)
        pipeline = Pipeline(catalog, services)
        if connect:
            services.systems.apply(catalog)
            await services.discovery.prepare(catalog)
        yield Sandbox(catalog, pipeline, services)
