"""The settings that a drill tries out, taken from the config without contacting the system."""

from typing import Any

import msgspec

from seamreach.core.errors import SeamreachError, suggest
from seamreach.governance.access.settings import Effect
from seamreach.governance.limits.settings import BreakerSettings
from seamreach.reach.catalog import DEFAULT_TIMEOUT_MS, Catalog
from seamreach.reach.connector import BaseConnector
from seamreach.reach.settings import ActionSettings
from seamreach.runtime.config import Config
from seamreach.runtime.sandbox import sandbox

SHORTEST_TIMEOUT_MS = 500
"""In real time. Below this, the gateway's own work would show in the figures."""


class Plan(msgspec.Struct, kw_only=True):
    action: str
    effect: Effect
    timeout_ms: int
    retries: int
    backoff_ms: int
    max_concurrency: int
    max_queue: int
    breaker: BreakerSettings
    speed: float

    def section(self) -> dict[str, Any]:
        """A connector with these settings, and every duration divided by the speed."""
        durations = {key: value for key, value in msgspec.structs.asdict(self.breaker).items() if key.endswith("_ms")}
        breaker = msgspec.structs.asdict(self.breaker) | {key: self._faster(ms) for key, ms in durations.items()}
        return {
            "type": "seamreach.cli.drill.course:StandIn",
            "action": self.action,
            "effect": self.effect,
            "timeout_ms": self._faster(self.timeout_ms),
            "retries": self.retries,
            "backoff_ms": self.backoff_ms and self._faster(self.backoff_ms),
            "max_concurrency": self.max_concurrency,
            "max_queue": self.max_queue,
            "breaker": breaker,
        }

    def _faster(self, milliseconds: int) -> int:
        return min(2**31, max(1, round(milliseconds / self.speed)))


async def plan_for(name: str, config: Config, *, speed: float | None) -> Plan:
    with config.document.locating():
        connectors, folder = config.reach.connectors, config.document.folder
        async with sandbox(connectors, folder=folder, vault=config.access.vault, connect=False) as hosted:
            connector, own, effect = _find(name, hosted.catalog)
    settings = connector.settings
    usual_ms = min(DEFAULT_TIMEOUT_MS, settings.max_timeout_ms or DEFAULT_TIMEOUT_MS)
    timeout_ms = own.timeout_ms or settings.timeout_ms or usual_ms
    return Plan(
        action=name,
        effect=effect,
        timeout_ms=timeout_ms,
        retries=settings.retries if own.retries is None else own.retries,
        backoff_ms=settings.backoff_ms,
        max_concurrency=settings.max_concurrency,
        max_queue=settings.max_queue,
        breaker=settings.breaker,
        speed=speed or max(1, timeout_ms // SHORTEST_TIMEOUT_MS),
    )


def _find(name: str, catalog: Catalog) -> tuple[BaseConnector, ActionSettings, Effect]:
    if action := catalog.actions.get(name):
        return action.connector, action.settings, action.effect
    unasked = [connector for connector in catalog.connectors.values() if connector.discovers]
    for connector in unasked:
        listed = getattr(connector.settings, "actions", {}).get(name)
        if isinstance(listed, ActionSettings):
            return connector, listed, listed.effect or "write"
    advice = " If only its system names it, list it with its effect under the connector's `actions`." if unasked else ""
    raise SeamreachError(f'the config has no action "{name}". {suggest(name, catalog.actions)}{advice}')
