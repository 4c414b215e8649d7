"""`POST /v1/invoke` and `/v1/batch`, in plain ASGI, as every call to an action pays for what is done here."""

import msgspec
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from seamreach.core.exact_json import encode
from seamreach.governance.access.callers import Caller
from seamreach.reach.batch import run_batch
from seamreach.reach.call import Call
from seamreach.reach.envelope import MAX_BYTES, Label, SuccessAnswer, decode_envelope, salvage_envelope
from seamreach.reach.errors import ReachError
from seamreach.reach.pipeline import Pipeline
from seamreach.runtime.gateway import Gateway
from seamreach.server.asgi import error_response, headers_of, send_json, traceparent_in
from seamreach.server.departure import Departure
from seamreach.server.intake import caller_and_body


class Invoke:
    """Calls one action."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            caller, body = await caller_and_body(self._gateway, scope, receive, limit=MAX_BYTES, refuse=self._refuse)
            pipeline, headers = self._gateway.snapshot.pipeline, headers_of(scope)
            key = headers.get(b"idempotency-key")
            default_id = None if key is None else await _as_request_id(key, pipeline, caller, body)
            with Departure(receive) as departure:
                answer = await self._answer(pipeline, caller, body, departure, traceparent_in(headers), default_id)
        except ReachError as error:
            await error_response(error)(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            await send_json(send, encode(answer), caller)

    async def _refuse(self, caller: Caller | None, body: bytes, error: ReachError) -> None:
        await self._gateway.snapshot.pipeline.refuse(caller, Call(salvage_envelope(body), via="http"), error)

    async def _answer(
        self,
        pipeline: Pipeline,
        caller: Caller,
        body: bytes,
        departure: Departure,
        trace: str | None,
        default_id: str | None,
    ) -> object:
        try:
            envelope = decode_envelope(body)
            envelope.request_id = envelope.request_id or default_id
            call = Call(envelope, via="http", trace=trace)
        except ReachError as error:
            await pipeline.refuse(caller, Call(salvage_envelope(body, default_id), via="http", trace=trace), error)
        call.watch_caller = departure.watch
        return SuccessAnswer(call.request_id, True, await pipeline.run(caller, call))


class InvokeBatch(Invoke):
    """Calls several actions, each as soon as the results that it needs are there."""

    async def _answer(
        self,
        pipeline: Pipeline,
        caller: Caller,
        body: bytes,
        departure: Departure,
        trace: str | None,
        default_id: str | None,
    ) -> object:
        departure.watch()
        return await run_batch(body, pipeline, caller, via="http", trace=trace, default_id=default_id)


async def _as_request_id(idempotency_key: bytes, pipeline: Pipeline, caller: Caller, body: bytes) -> str:
    """The draft standard has it in quotes, and Stripe's clients send it bare."""
    try:
        request_id: str = msgspec.convert(idempotency_key.decode().removeprefix('"').removesuffix('"'), Label)
    except ValueError:
        error = ReachError("invalid_request", "An Idempotency-Key must be 1 to 256 printable characters.")
        await pipeline.refuse(caller, Call(salvage_envelope(body), via="http"), error)
    return request_id
