"""`POST /v1/invoke`, in plain ASGI, as every call to an action pays for what is done here."""

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from seamreach.reach.call import Call
from seamreach.reach.envelope import MAX_BYTES, Success, decode_envelope, salvage_envelope
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import CALLER, encode, error_response, read_body, send_json
from seamreach.server.auth import is_signed, require_agent
from seamreach.server.departure import Departure

# Enough to find the request id for the record of the refusal.
MAX_STRANGER_BYTES = 16_000


class Invoke:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            answer = await self._answer(scope, receive)
        except ReachError as error:
            await error_response(error)(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            await send_json(send, encode(answer), scope[CALLER])

    async def _answer(self, scope: Scope, receive: Receive) -> Success:
        snapshot = self._gateway.snapshot
        # Only a signature needs the body before the caller is known.
        body = await read_body(receive, MAX_BYTES) if is_signed(scope) else None
        try:
            caller = await require_agent(scope, snapshot.directory, body or b"")
        except ReachError as error:
            start = await read_body(receive, MAX_STRANGER_BYTES) if body is None else body[:MAX_STRANGER_BYTES]
            await snapshot.pipeline.refuse(None, _refused_call(start), error)
        if body is None:
            body = await read_body(receive, MAX_BYTES)
        try:
            call = Call(decode_envelope(body), via="http")
        except ReachError as error:
            await snapshot.pipeline.refuse(caller, _refused_call(body), error)
        with Departure(receive) as departure:
            call.watch_caller = departure.watch
            return Success(call.request_id, True, await snapshot.pipeline.run(caller, call))


def _refused_call(body: bytes) -> Call:
    return Call(salvage_envelope(body), via="http")
