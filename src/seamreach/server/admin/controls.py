"""An admin's switches. Each takes effect here at once, and on every other node within a second."""

from msgspec import Struct
from starlette.routing import Route

from seamreach.access.settings import RESERVED_PREFIXES
from seamreach.errors import suggest
from seamreach.reach.controls import Controls
from seamreach.reach.errors import ReachError
from seamreach.reach.health.systems import Systems
from seamreach.runtime.gateway import Gateway
from seamreach.server.admin.routing import Asked, operator_route


class Draining(Struct, forbid_unknown_fields=True):
    instance: str | None = None
    """By default, all of them."""


async def suspend(asked: Asked) -> dict[str, bool]:
    """Refuses every new call of an agent."""
    agent, known = asked["agent"], asked.gateway.snapshot.directory.callers
    if agent not in known and not agent.startswith(RESERVED_PREFIXES):
        raise ReachError("not_found", f'There is no agent "{agent}". {suggest(agent, known)}')
    await asked.record("suspend", agent=agent)
    await asked.gateway.resources.shared(Controls).suspend(agent, by=asked.operator.name)
    return {"suspended": True}


async def resume(asked: Asked) -> dict[str, bool]:
    """Lets a suspended agent call again."""
    await asked.record("resume", agent=asked["agent"])
    await asked.gateway.resources.shared(Controls).suspend(asked["agent"], by=None)
    return {"suspended": False}


async def drain(asked: Asked) -> dict[str, list[str]]:
    """Sends no new call to an `instance` of a connector, or to any. Running calls finish."""
    return {"drained": await _switch(asked, "drain", by=asked.operator.name)}


async def restore(asked: Asked) -> dict[str, list[str]]:
    """Undoes a drain."""
    return {"restored": await _switch(asked, "restore", by=None)}


async def _switch(asked: Asked, action: str, *, by: str | None) -> list[str]:
    resources, connector = asked.gateway.resources, asked["connector"]
    systems, chosen = resources.shared(Systems).by_name, (await asked.body(Draining)).instance
    if connector not in systems:
        raise ReachError("not_found", f'There is no connector "{connector}". {suggest(connector, systems)}')
    instances = list(systems[connector].instances)
    if chosen is not None and chosen not in instances:
        raise ReachError("not_found", f"{connector} has no such instance. {suggest(chosen[:300], instances)}")
    instances = instances if chosen is None else [chosen]
    await asked.record(action, connector=connector, instances=instances)
    for instance in instances:
        await resources.shared(Controls).drain(connector, instance, by=by)
    return instances


def routes(gateway: Gateway) -> list[Route]:
    places = {"agents/{agent:path}": (suspend, resume), "connectors/{connector}": (drain, restore)}
    return [
        operator_route(gateway, f"/admin/{place}/{switch.__name__}", switch, post="admin")
        for place, switches in places.items()
        for switch in switches
    ]
