"""The operators' routes. They take a bearer key and never a cookie, so no other site can act through a browser."""

from starlette.routing import Route

from seamreach.runtime.gateway import Gateway
from seamreach.server.admin import controls, keys, metrics, pending, views


def routes(gateway: Gateway) -> list[Route]:
    return [route for group in (views, controls, pending, keys, metrics) for route in group.routes(gateway)]
