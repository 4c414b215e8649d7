"""What an agent can ask about: its own actions, and its own calls."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from seamreach.reach.envelope import ActionList
from seamreach.reach.errors import ReachError
from seamreach.reach.writes.ledger import write_state
from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import json_response
from seamreach.server.auth import require_agent


def routes(gateway: Gateway) -> list[Route]:
    async def actions(request: Request) -> Response:
        snapshot = gateway.snapshot
        return json_response(ActionList(snapshot.catalog.open_to(await require_agent(request.scope, snapshot))))

    async def call(request: Request) -> Response:
        caller = await require_agent(request.scope, gateway.snapshot)
        request_id = request.path_params["request_id"]
        if write := await write_state(gateway.services.store, caller, request_id):
            return json_response(write)
        records = await gateway.services.audit.by_caller(request_id, tenant=caller.tenant, agent=caller.name)
        if not records:
            raise ReachError("not_found", "This agent has no finished call with that id.", request_id=request_id)
        # A refused repeat must not hide what happened to the call that was sent.
        return json_response(next((record for record in reversed(records) if record.attempts), records[-1]))

    return [Route("/v1/actions", actions), Route("/v1/calls/{request_id:path}", call)]
