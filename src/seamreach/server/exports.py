"""Gives an agent the file of one of its own exports."""

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from seamreach.reach.exports import MEDIA_TYPES
from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import caller_headers
from seamreach.server.auth import require_agent


def routes(gateway: Gateway) -> list[Route]:
    async def export(request: Request) -> Response:
        """The file of one of the agent's own exports."""
        caller = await require_agent(request.scope, gateway.snapshot)
        identifier = request.path_params["export_id"]
        download = await gateway.services.exports.fetch(identifier, caller)
        headers = {
            "content-length": str(download.size),
            "content-disposition": f'attachment; filename="{identifier}.{download.format}"',
            "cache-control": "no-store",
            "x-content-type-options": "nosniff",
        }
        response = StreamingResponse(download.pieces, headers=headers, media_type=MEDIA_TYPES[download.format])
        response.raw_headers += caller_headers(caller)
        return response

    return [Route("/v1/exports/{export_id}", export)]
