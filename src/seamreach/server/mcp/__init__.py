"""The caller's actions as MCP tools. The endpoint loads when it is served, so the stdio bridge starts without it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.routing import Route
    from starlette.types import ASGIApp

    from seamreach.runtime.gateway import Gateway


def hot(gateway: "Gateway") -> dict[str, "ASGIApp"]:
    from seamreach.server.mcp.endpoint import Mcp

    return {"/mcp": Mcp(gateway)}


def routes(gateway: "Gateway") -> list["Route"]:
    from seamreach.server.mcp.endpoint import metadata_route

    return [metadata_route(gateway)]
