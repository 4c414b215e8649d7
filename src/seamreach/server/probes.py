"""Liveness and readiness, which need no key."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from seamreach.runtime.gateway import Gateway


def routes(gateway: Gateway) -> list[Route]:
    async def alive(request: Request) -> Response:
        """Whether the process is running."""
        return JSONResponse({"ok": True})

    async def ready(request: Request) -> Response:
        """Whether this node can serve anything, and what is down."""
        services, cluster = gateway.services, gateway.snapshot.config.runtime.cluster
        store = "postgres" if cluster else "sqlite"
        problems = {store: services.store.problem or services.audit.behind}
        if cluster and cluster.etcd:
            problems["etcd"] = services.board.problem or False
        # Anybody may ask, so connectors are counted and not named.
        unavailable = sum(not system.is_available for system in services.systems.by_name.values())
        is_ready = not (services.audit.behind or gateway.draining)
        body = {
            "ok": is_ready,
            "down": [name for name, problem in problems.items() if problem],
            "connectors_down": unavailable,
            "draining": gateway.draining,
        }
        return JSONResponse(body, 200 if is_ready else 503)

    return [Route("/healthz", alive), Route("/readyz", ready)]
