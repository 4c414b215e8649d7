"""The models endpoints."""

from starlette.routing import Route
from starlette.types import ASGIApp

from seamreach.runtime.gateway import Gateway


def hot(gateway: Gateway) -> dict[str, ASGIApp]:
    return {}


def routes(gateway: Gateway) -> list[Route]:
    return []
