"""An admin's switches."""

from msgspec import Struct
from starlette.routing import Route

from seamreach.runtime.gateway import Gateway
from seamreach.runtime.operations.switches import switch_agent, switch_connector
from seamreach.server.admin.routing import Asked, operator_route


class Draining(Struct, forbid_unknown_fields=True):
    instance: str | None = None
    """By default, all of them."""


async def suspend(asked: Asked) -> dict[str, bool]:
    """Refuses every new call of an agent."""
    return await switch_agent(asked.gateway, asked["agent"], suspend=True, by=asked.author)


async def resume(asked: Asked) -> dict[str, bool]:
    """Lets a suspended agent call again."""
    return await switch_agent(asked.gateway, asked["agent"], suspend=False, by=asked.author)


async def drain(asked: Asked) -> dict[str, list[str]]:
    """Sends no new call to an `instance` of a connector, or to any. Running calls finish."""
    instance = (await asked.body(Draining)).instance
    return await switch_connector(asked.gateway, asked["connector"], instance, drain=True, by=asked.author)


async def restore(asked: Asked) -> dict[str, list[str]]:
    """Undoes a drain."""
    instance = (await asked.body(Draining)).instance
    return await switch_connector(asked.gateway, asked["connector"], instance, drain=False, by=asked.author)


def routes(gateway: Gateway) -> list[Route]:
    places = {"agents/{agent:path}": (suspend, resume), "connectors/{connector}": (drain, restore)}
    return [
        operator_route(gateway, f"/admin/{place}/{switch.__name__}", switch, post="admin")
        for place, switches in places.items()
        for switch in switches
    ]
