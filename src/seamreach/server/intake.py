"""How every route that carries calls begins: who is calling, and the body, if there is room for it."""

from collections.abc import Callable

from starlette.types import Receive, Scope

from seamreach.governance.access.callers import Caller
from seamreach.governance.audit import ModelUse
from seamreach.reach.call import Call
from seamreach.reach.envelope import Envelope, salvage_envelope
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import SEAT, read_body
from seamreach.server.auth import is_signed, require_agent
from seamreach.server.capacity import NoRoomError

# Enough to find the request id for the record of the refusal.
MAX_STRANGER_BYTES = 16_000


async def caller_and_body(
    gateway: Gateway,
    scope: Scope,
    receive: Receive,
    *,
    limit: int,
    via: str,
    for_model: bool = False,
    salvage: Callable[[bytes], Envelope] = salvage_envelope,
) -> tuple[Caller, bytes]:
    """The body may be just past `limit`. A request with no valid credential or no room is recorded, and raises.

    The caller is of the snapshot that is in force on return, however long the body took to come.
    """
    snapshot, seat, caller, body = gateway.snapshot, scope[SEAT], None, None
    try:
        if is_signed(scope):  # only a signature needs the body before the caller is known
            body = b""
            if len(body := await read_body(receive, limit, seat)) > limit:
                raise ReachError("too_large", f"The request is over {limit:,} bytes. Send less in one call.")
            caller = await require_agent(scope, gateway.snapshot, body)
            seat.agent = caller.name
            seat.take(len(body))
            return caller, body
        caller = await require_agent(scope, snapshot)
        seat.agent, body = caller.name, b""
        body = await read_body(receive, limit, seat)
        return caller if gateway.snapshot is snapshot else await require_agent(scope, gateway.snapshot), body
    except ReachError as error:
        if body is None:
            body = await read_body(receive, MAX_STRANGER_BYTES)
        elif isinstance(error, NoRoomError):
            body = body or error.body_start
        call = Call(salvage(body[:MAX_STRANGER_BYTES]), via=via)
        if for_model:
            call.record.kind, call.record.model = "model", ModelUse()
        await snapshot.pipeline.refuse(caller if error.code == "overloaded" else None, call, error)
