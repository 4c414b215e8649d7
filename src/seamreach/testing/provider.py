"""A model provider on a loopback port that answers from a script, in each wire protocol."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import isawaitable
from typing import Any, NamedTuple, Self

import msgspec
from aiohttp import web

from seamreach.errors import SeamreachError, suggest
from seamreach.llm.chunks import Batch, BlockDelta, Failure
from seamreach.llm.request import ChatRequest
from seamreach.llm.wire.answering import Encoder, HttpAnswer, Incoming
from seamreach.llm.wire.anthropic import incoming as anthropic
from seamreach.llm.wire.anthropic.outgoing import MessagesEncoder
from seamreach.llm.wire.openai_chat import incoming as openai_chat
from seamreach.llm.wire.openai_chat.outgoing import ChatEncoder
from seamreach.testing.turns import Fail, Say, Turn, chunks_of

Script = Iterable[Turn] | Turn | Callable[[ChatRequest], Turn | Awaitable[Turn]]

_MAX_BODY_BYTES = 64 << 20
_BYTES_PER_TOKEN = 4


class _Protocol(NamedTuple):
    base_path: str
    """The part of the path that the vendor's SDK expects in its base URL."""
    route: str
    read: Callable[[bytes], Incoming]
    encoder: type[Encoder]


_PROTOCOLS = {
    "openai-chat": _Protocol("/v1", "/chat/completions", openai_chat.read_request, ChatEncoder),
    "anthropic": _Protocol("", "/v1/messages", anthropic.read_request, MessagesEncoder),
}


@dataclass(frozen=True)
class Received:
    """One request, as it arrived."""

    request: ChatRequest
    body: dict[str, Any]
    headers: Mapping[str, str]
    """Looked up in any case."""
    protocol: str


class ScriptedProvider:
    """Serves `script` inside `async with`: its turns in order, or what a function returns for each request.

    An exception in that function is answered as an error, and raised again when the block ends.
    """

    def __init__(self, script: Script) -> None:
        self.requests: list[Received] = []
        self._script = script if callable(script) else _in_order([script] if isinstance(script, Turn) else script)
        self._script_error: Exception | None = None
        self._runner: web.AppRunner | None = None

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        for name, protocol in _PROTOCOLS.items():
            app.router.add_post(protocol.base_path + protocol.route, partial(self._answer, name))
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._runner:
            await self._runner.cleanup()
            self._runner = None
        if self._script_error:
            raise self._script_error

    @property
    def url(self) -> str:
        if self._runner is None:
            raise SeamreachError("the provider is not running. Use it inside `async with ScriptedProvider(…)`.")
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def config(self, protocol: str = "openai-chat") -> dict[str, Any]:
        """An entry for the config's `providers`."""
        if protocol not in _PROTOCOLS:
            raise SeamreachError(f'the scripted provider does not speak "{protocol}". {suggest(protocol, _PROTOCOLS)}')
        return {
            "protocol": protocol,
            "base_url": self.url + _PROTOCOLS[protocol].base_path,
            "api_key": "sk-scripted-key",
        }

    async def _answer(self, name: str, http: web.Request) -> web.StreamResponse:
        protocol, body = _PROTOCOLS[name], await http.read()
        try:
            incoming = protocol.read(body)
        except SeamreachError as error:
            return _respond(protocol.encoder.refusal(Failure("invalid_request", str(error))))
        self.requests.append(Received(incoming.request, msgspec.json.decode(body), http.headers, name))
        number = len(self.requests)
        turn = await self._next_turn(incoming.request)
        chunks = chunks_of(turn, number=number, input_tokens=len(body) // _BYTES_PER_TOKEN)
        encoder = protocol.encoder(
            model=incoming.request.model or "scripted",
            stream_usage=incoming.stream_usage,
            signatures={0: f"scripted-signature-{number}"} if isinstance(turn, Say) and turn.thinking else None,
        )
        if isinstance(turn, Say):
            if incoming.stream:
                return await _stream(http, encoder, chunks, pace_s=turn.pace_s)
        elif turn.kind == "network":
            response = await _stream(http, encoder, chunks[:-1]) if incoming.stream and turn.after else web.Response()
            if http.transport:
                http.transport.close()
            return response
        elif incoming.stream and turn.after:
            return await _stream(http, encoder, chunks)
        return _respond(encoder.whole(chunks))

    async def _next_turn(self, request: ChatRequest) -> Say | Fail:
        try:
            turn = self._script(request)
            if isawaitable(turn):
                turn = await turn
            if not isinstance(turn, Turn):
                raise TypeError(f"a turn is a string, a Say or a Fail, but the script gave {turn!r}")
        except Exception as error:
            self._script_error = self._script_error or error
            return Fail("invalid_request", f"the script raised {error!r}")
        return Say(turn) if isinstance(turn, str) else turn


def _in_order(turns: Iterable[Turn]) -> Callable[[ChatRequest], Turn]:
    remaining = iter(turns)
    # As an invalid request, it is not retried: the test fails at once.
    ran_out = Fail("invalid_request", "the script has run out of turns. Add a turn for this request.")
    return lambda _: next(remaining, ran_out)


def _respond(answer: HttpAnswer) -> web.Response:
    return web.Response(status=answer.status, headers=answer.headers, body=answer.body)


async def _stream(http: web.Request, encoder: Encoder, chunks: Batch, *, pace_s: float = 0) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream", "cache-control": "no-cache"})
    with suppress(ConnectionError):  # a client may hang up whenever it likes
        await response.prepare(http)
        for chunk in chunks:
            if isinstance(chunk, BlockDelta):
                await asyncio.sleep(pace_s)
            if data := encoder.feed([chunk]):
                await response.write(data)
    return response
