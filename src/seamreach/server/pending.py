"""The operators' routes for approvals and unknown outcomes."""

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from seamreach.reach.errors import ReachError
from seamreach.reach.writes.inbox import Inbox, Ruling
from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import json_response, read_body
from seamreach.server.auth import require_operator

MAX_RULING_BYTES = 16_000


def routes(gateway: Gateway) -> list[Route]:
    inbox = Inbox(gateway.resources.store)

    async def page(request: Request) -> Response:
        await require_operator(request.scope, gateway.snapshot.directory)
        return json_response(await inbox.page(request.query_params.get("after")))

    async def decide(request: Request) -> Response:
        operator = await require_operator(request.scope, gateway.snapshot.directory, at_least="approver")
        body = await read_body(request.receive, MAX_RULING_BYTES)
        try:
            ruling = msgspec.json.decode(body, type=Ruling)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            advice = 'Send {"verdict": …}, with approved, rejected, happened or not_happened.'
            raise ReachError("invalid_request", f"The decision is not valid: {str(error)[:300]}. {advice}") from None
        ruling.note = ruling.note and gateway.resources.secrets.redactor.redact(ruling.note)
        return json_response(await inbox.decide(request.path_params["id"], ruling, operator=operator.name, via="http"))

    return [Route("/admin/pending", page), Route("/admin/pending/{id}", decide, methods=["POST"])]
