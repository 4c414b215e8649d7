"""An answer that is cut keeps the usage that its provider had reported, and nobody counts it twice."""

import asyncio

import pytest

from seamreach import BlockEnd, Finish, Gateway, OutputGuard, Seam, Text, Usage
from seamreach.server.run import serving
from tests.llm.responses.bodies import encode
from tests.runtime.test_meter import records
from tests.support.wire import STALL, Wire, head, piece, until

WORDS = "word " * 100
REPORTED = Usage(50_000, 1, cost_usd=0.050001)
BEGINNING = encode(
    "anthropic",
    {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 50_000, "output_tokens": 1}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": WORDS}},
)
SECRET = encode("anthropic", {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "#1"}})


def stalling():
    return Wire([head() + piece(BEGINNING), 0.02, piece(SECRET), STALL])


def config_of(wire):
    dialect = {"price": {"input": 1, "output": 1}, "max_stop_sequences": 0}
    config = wire.config("anthropic", dialect=dialect)
    return config | {"router": {"default": "p/m"}, "agents": {"a": {"models": ["*"]}}}


def billing(billed):
    async def bill(request, next):
        async for chunk in next(request):
            if chunk.type == "usage":
                await asyncio.sleep(0)
                billed.append(chunk)
            yield chunk

    return bill


async def own_guard(request, next):
    async for chunk in next(request):
        if chunk.type == "block_delta" and "#" in chunk.delta:
            yield BlockEnd(0, Text(WORDS))
            yield Finish("content_filter")
            return
        yield chunk


@pytest.mark.parametrize("is_metered", [False, True])
@pytest.mark.parametrize("way", ["guard", "own guard", "stop", "abort", "abort from outside", "break"])
async def test_interceptors_the_reply_and_the_meter_each_count_it_once(tmp_path, way, is_metered):
    outer, inner, chunks = [], [], []
    guards = {"guard": [OutputGuard("#")], "own guard": [own_guard]}.get(way, [])
    options = {"agent": "a", "data": tmp_path} if is_metered else {}
    async with (
        stalling() as wire,
        Seam(config_of(wire), interceptors=[billing(outer), *guards, billing(inner)], **options) as seam,
    ):
        async with seam.stream("hi", stop=["#"] if way == "stop" else []) as stream:
            async for chunk in stream:
                chunks.append(chunk)
                if chunk.type == "block_delta" and way == "abort":
                    stream.abort()
                elif chunk.type == "block_delta" and way == "abort from outside":
                    asyncio.get_running_loop().call_soon(stream.abort)
                elif chunk.type == "block_delta" and way == "break":
                    break
        await until(lambda: wire.closed)
        assert (outer, inner, stream.reply.usage) == ([REPORTED], [REPORTED], REPORTED)
    assert (stream.reply.finish.model, stream.reply.finish.failure) == ("p/m", None)
    assert way == "break" or chunks[-2] == REPORTED
    if is_metered:
        [record] = await records(tmp_path)
        use = record.model
        assert (use.input_tokens, use.output_tokens, use.estimated) == (50_000, 125, True)
        assert use.cost_usd == pytest.approx(0.050125)


async def test_a_stuck_interceptor_cannot_hold_up_an_abort(monkeypatch):
    async def stuck(request, next):
        async for chunk in next(request):
            yield chunk
            await asyncio.sleep(3600)

    monkeypatch.setattr("seamreach.llm.stream.ABORT_GRACE_S", 0.01)
    async with stalling() as wire, Seam(config_of(wire), interceptors=[stuck]) as seam:
        stream = seam.stream("hi")
        async for _ in stream:
            asyncio.get_running_loop().call_soon(stream.abort)
    assert (stream.reply.finish.reason, stream.reply.usage) == ("abort", REPORTED)


async def test_an_interceptor_that_asks_again_after_an_abort_sends_nothing():
    async def insist(request, next):
        for _ in range(2):
            async for chunk in next(request):
                if chunk.type != "finish":
                    yield chunk

    async with stalling() as wire, Seam(config_of(wire), interceptors=[insist]) as seam:
        stream = seam.stream("hi")
        async for _ in stream:
            stream.abort()
    assert (stream.reply.finish.reason, len(wire.requests)) == ("abort", 1)


async def test_a_gateways_client_has_the_usage_of_an_answer_that_it_cuts(tmp_path):
    billed, key = [], "an-agents-key-0123456789abcdef"
    async with stalling() as wire:
        config = config_of(wire) | {"agents": {"a": {"key": key, "models": ["*"]}}}
        async with (
            Gateway(config, data=tmp_path) as gateway,
            serving(gateway) as url,
            Seam(url=url, key=key, interceptors=[billing(billed), OutputGuard("#")]) as seam,
        ):
            reply = await seam.complete("hi")
    assert (reply.finish.reason, reply.usage, billed) == ("content_filter", REPORTED, [REPORTED])
