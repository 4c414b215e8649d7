"""Liveness and readiness, which need no key."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from seamreach.runtime.gateway import Gateway


def routes(gateway: Gateway) -> list[Route]:
    async def alive(request: Request) -> Response:
        return JSONResponse({"ok": True})

    async def ready(request: Request) -> Response:
        down = ["store"] if gateway.resources.audit.behind else []
        return JSONResponse({"ok": not down, "down": down}, 503 if down else 200)

    return [Route("/healthz", alive), Route("/readyz", ready)]
