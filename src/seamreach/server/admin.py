"""The operators' routes."""

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from seamreach.access.keys import KeyRequest, KeyRequestError
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import json_response, read_body
from seamreach.server.auth import require_operator

MAX_BODY_BYTES = 16_000


def routes(gateway: Gateway) -> list[Route]:
    async def calls(request: Request) -> Response:
        await require_operator(request.scope, gateway.snapshot.directory)
        return json_response(await gateway.resources.audit.by_request(request.path_params["request_id"]))

    async def traces(request: Request) -> Response:
        await require_operator(request.scope, gateway.snapshot.directory)
        return json_response(await gateway.resources.audit.by_trace(request.path_params["trace_id"]))

    async def keys(request: Request) -> Response:
        directory = gateway.snapshot.directory
        await require_operator(request.scope, directory, at_least="admin")
        return json_response(await directory.stored.all())

    async def create_key(request: Request) -> Response:
        snapshot = gateway.snapshot
        operator = await require_operator(request.scope, snapshot.directory, at_least="admin")
        try:
            wanted = msgspec.json.decode(await read_body(request.receive, MAX_BODY_BYTES), type=KeyRequest)
            issued = await snapshot.directory.stored.create(wanted, snapshot.config.access, by=operator.name)
        except (msgspec.DecodeError, UnicodeDecodeError, KeyRequestError) as error:
            raise ReachError("invalid_request", f"No key was made: {error}") from None
        response = json_response(issued)
        response.headers["cache-control"] = "no-store"
        return response

    async def revoke_key(request: Request) -> Response:
        directory = gateway.snapshot.directory
        operator = await require_operator(request.scope, directory, at_least="admin")
        try:
            revoked = await directory.stored.revoke(request.path_params["name"], by=operator.name)
        except KeyRequestError as error:
            raise ReachError("not_found", f"Nothing was revoked: {error}") from None
        await directory.catch_up()
        return json_response(revoked)

    return [
        Route("/admin/calls/{request_id:path}", calls),
        Route("/admin/traces/{trace_id:path}", traces),
        Route("/admin/keys", keys),
        Route("/admin/keys", create_key, methods=["POST"]),
        Route("/admin/keys/{name}/revoke", revoke_key, methods=["POST"]),
    ]
