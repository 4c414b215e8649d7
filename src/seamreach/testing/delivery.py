"""Puts one turn on the wire, faults included."""

import asyncio
import socket
import struct

from aiohttp import web

from seamreach.llm.chunks import Batch, BlockDelta, Finish
from seamreach.llm.wire.answering import Encoder, HttpAnswer
from seamreach.testing.turns import Fail, Fault, Garbage, Reset, Say, Stall

_NO_LINGER = struct.pack("ii", 1, 0)
_BEFORE_RESET_S = 0.05
"""A reset discards what the client has not read yet."""


def respond(answer: HttpAnswer) -> web.Response:
    return web.Response(status=answer.status, headers=answer.headers, body=answer.body)


async def deliver(
    http: web.Request, turn: Say | Fault, chunks: Batch, encoder: Encoder, *, stream: bool
) -> web.StreamResponse:
    """Raises `ConnectionError`, or is cancelled, if the client hangs up."""
    response = web.StreamResponse(headers={"content-type": encoder.content_type if stream else "application/json"})
    if isinstance(turn, Fail) and turn.kind != "network":
        if not (stream and turn.after):
            return respond(encoder.refusal(turn.failure))
        chunks = [*chunks, Finish("error", failure=turn.failure)]
    elif isinstance(turn, Say) and not stream:
        return respond(encoder.whole(chunks))
    elif isinstance(turn, Stall) and turn.before_headers:
        await asyncio.Future()

    if chunks or not isinstance(turn, Fail | Reset):
        await response.prepare(http)
        # With no stream to break, a fault comes after the first byte of the document.
        await response.write(encoder.feed([]) if stream else b"{")
    for chunk in chunks if stream else ():
        if isinstance(chunk, BlockDelta):
            await asyncio.sleep(turn.pace_s if isinstance(turn, Say) else 0)
        if data := encoder.feed([chunk]):
            await response.write(data)
    await _break_off(http, turn, response, encoder.heartbeat if stream else b"\n")
    return response


async def _break_off(http: web.Request, turn: Say | Fault, response: web.StreamResponse, heartbeat: bytes) -> None:
    match turn:
        case Stall(heartbeat_s=pause_s) if pause_s:
            while True:
                await asyncio.sleep(pause_s)
                await response.write(heartbeat)
        case Stall():
            await asyncio.Future()
        case Garbage():
            await response.write(turn.data)
        case Fail(kind="network") if http.transport:
            http.transport.close()
        case Reset() if transport := http.transport:
            await asyncio.sleep(_BEFORE_RESET_S if response.prepared else 0)
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
            transport.abort()
