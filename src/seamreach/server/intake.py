"""How every route that carries calls begins: who is calling, and the body, if there is room for it."""

from collections.abc import Awaitable, Callable

from starlette.types import Receive, Scope

from seamreach.governance.access.callers import Caller
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import SEAT, read_body
from seamreach.server.auth import is_signed, require_agent
from seamreach.server.capacity import NoRoomError

# Enough to find the request id for the record of the refusal.
MAX_STRANGER_BYTES = 16_000

Refuse = Callable[[Caller | None, bytes, ReachError], Awaitable[object]]
"""Records a refused request, from its caller (if known) and the start of its body."""


async def caller_and_body(
    gateway: Gateway,
    scope: Scope,
    receive: Receive,
    *,
    limit: int,
    refuse: Refuse,
) -> tuple[Caller, bytes]:
    """The body may be just past `limit`. A request with no valid credential or no room goes to `refuse`.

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
        await refuse(caller if error.code == "overloaded" else None, body[:MAX_STRANGER_BYTES], error)
        raise
