"""The operators' routes."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import json_response
from seamreach.server.auth import require_operator


def routes(gateway: Gateway) -> list[Route]:
    async def calls(request: Request) -> Response:
        await require_operator(request.scope, gateway.snapshot.directory)
        return json_response(await gateway.resources.audit.by_request(request.path_params["request_id"]))

    async def traces(request: Request) -> Response:
        await require_operator(request.scope, gateway.snapshot.directory)
        return json_response(await gateway.resources.audit.by_trace(request.path_params["trace_id"]))

    return [Route("/admin/calls/{request_id:path}", calls), Route("/admin/traces/{trace_id:path}", traces)]
