"""The connector services' routes."""

from starlette.routing import Route

from seamreach.runtime.gateway import Gateway


def routes(gateway: Gateway) -> list[Route]:
    return []
