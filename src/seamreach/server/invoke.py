"""`POST /v1/invoke` and `/v1/batch`, in plain ASGI, as every call to an action pays for what is done here."""

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from seamreach.access.callers import Caller
from seamreach.audit import ModelUse
from seamreach.reach.batch import run_batch
from seamreach.reach.call import Call
from seamreach.reach.envelope import MAX_BYTES, Success, decode_envelope, salvage_envelope
from seamreach.reach.errors import ReachError
from seamreach.reach.pipeline import Pipeline
from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import SEAT, encode, error_response, headers_of, read_body, send_json
from seamreach.server.auth import is_signed, require_agent
from seamreach.server.capacity import NoRoomError
from seamreach.server.departure import Departure
from seamreach.traces import valid_traceparent

# Enough to find the request id for the record of the refusal.
MAX_STRANGER_BYTES = 16_000


class Invoke:
    """Calls one action."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            caller, body = await caller_and_body(self._gateway, scope, receive, limit=MAX_BYTES, via="http")
            with Departure(receive) as departure:
                answer = await self._answer(
                    self._gateway.snapshot.pipeline, caller, body, departure, traceparent_in(scope)
                )
        except ReachError as error:
            await error_response(error)(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            await send_json(send, encode(answer), caller)

    async def _answer(
        self, pipeline: Pipeline, caller: Caller, body: bytes, departure: Departure, trace: str | None
    ) -> object:
        try:
            call = Call(decode_envelope(body), via="http", trace=trace)
        except ReachError as error:
            await pipeline.refuse(caller, Call(salvage_envelope(body), via="http"), error)
        call.watch_caller = departure.watch
        return Success(call.request_id, True, await pipeline.run(caller, call))


class InvokeBatch(Invoke):
    """Calls several actions, each as soon as the results that it needs are there."""

    async def _answer(
        self, pipeline: Pipeline, caller: Caller, body: bytes, departure: Departure, trace: str | None
    ) -> object:
        departure.watch()
        return await run_batch(body, pipeline, caller, via="http", trace=trace)


def traceparent_in(scope: Scope) -> str | None:
    value = headers_of(scope).get(b"traceparent")
    return valid_traceparent(value.decode("latin-1")) if value else None


async def caller_and_body(
    gateway: Gateway, scope: Scope, receive: Receive, *, limit: int, via: str, for_model: bool = False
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
        call = Call(salvage_envelope(body[:MAX_STRANGER_BYTES]), via=via)
        if for_model:
            call.record.kind, call.record.model = "model", ModelUse()
        await snapshot.pipeline.refuse(caller if error.code == "overloaded" else None, call, error)
