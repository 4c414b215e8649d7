import asyncio
import socket
import sys
from itertools import chain, cycle

import pytest

from seamreach import BlockDelta, BlockEnd, BlockStart, Finish, Stream, Text, Usage
from tests.llm.responses.bodies import PROTOCOLS, answer, chat, encode, ending, frame, responses, sse, text
from tests.support.wire import CLOSE, END, RESET, STALL, Wire, head, piece, play, seam_on, until, whole

ANSWER, WORD = answer("openai-chat"), piece(sse(chat(content="a")))
PHASES = {"before headers": [STALL], "before output": [head(), STALL], "mid-answer": [head(), WORD, STALL]}


async def test_a_handshake_that_never_answers_is_a_connect_timeout():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reply = await play(base_url=f"https://127.0.0.1:{silent.getsockname()[1]}", connect_timeout_ms=50)
    assert (reply.finish.failure.kind, "connecting" in reply.finish.failure.message) == ("timeout", True)


async def test_waiting_for_headers_counts_towards_first_output():
    assert "first_output_timeout_ms" in (await play([STALL], first_output_timeout_ms=50)).finish.failure.message


@pytest.mark.parametrize("setting", ["first_output_timeout_ms", "idle_timeout_ms"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_heartbeats_do_not_put_off_a_timeout(protocol, setting):
    own = {"openai-chat": chat(content=""), "openai-responses": responses("in_progress", response={"id": "r"})}
    beat = b": beat\n\n" + encode(protocol, {"type": "ping"}, {"choices": []}, own.get(protocol, {"x": 1}))
    beat = frame("ping", {}) if protocol == "bedrock" else beat
    output = encode(protocol, text(protocol, "a")) if setting == "idle_timeout_ms" else b""
    script = chain([head(), piece(output)], cycle([piece(beat), 0.005]))
    failure = (await play(script, protocol=protocol, **{setting: 60})).finish.failure
    assert (failure.kind, setting in failure.message) == ("timeout", True)


async def test_neither_a_slow_start_nor_a_slow_reader_is_a_stall():
    more = asyncio.Event()
    async with seam_on([head(), 0.3, WORD, more, piece(ANSWER) + END], idle_timeout_ms=200) as (seam, _):
        async for chunk in (stream := seam.stream("hi", model="p/m")):
            if chunk.type == "block_start":
                await asyncio.sleep(0.45)
                more.set()
    assert (stream.reply.text, stream.reply.finish.reason) == ("ahi", "stop")


async def test_what_arrived_before_a_connection_broke_is_still_read():
    more = asyncio.Event()
    async with seam_on([head(), WORD, more, piece(ANSWER), CLOSE]) as (seam, wire):
        async for _ in (stream := seam.stream("hi", model="p/m")):
            more.set()
            await until(lambda: wire.closed)
            await asyncio.sleep(0.01)
    assert (stream.reply.text, stream.reply.finish.reason) == ("ahi", "stop")


@pytest.mark.parametrize("way", ["cancel", "abort", "aclose"])
@pytest.mark.parametrize("phase", PHASES)
async def test_leaving_closes_the_socket_and_starts_no_other_attempt(phase, way):
    async with seam_on(PHASES[phase], attempts=4) as (seam, wire):
        stream = seam.stream("hi", model="p/m")
        reader = asyncio.create_task(stream.result())
        await until(lambda: wire.requests and (stream.reply.text or phase != "mid-answer"))
        if way == "aclose":
            await stream.aclose()
        else:
            (reader.cancel if way == "cancel" else stream.abort)()
        await asyncio.wait([reader])
        await until(lambda: wire.closed)
        assert (reader.cancelled(), stream.reply.finish.reason, wire.connections) == (way == "cancel", "abort", 1)


async def test_break_closes_the_socket():
    async with seam_on(PHASES["mid-answer"]) as (seam, wire):
        async for _ in (stream := seam.stream("hi", model="p/m")):
            break
        await until(lambda: wire.closed)
        assert stream.reply.finish.reason == "abort"


async def test_abort_ends_the_wait_between_attempts():
    async with seam_on(whole(b"", 429, {"retry-after": "25"}), attempts=4) as (seam, wire):
        reader = asyncio.create_task((stream := seam.stream("hi", model="p/m")).result())
        await until(lambda: stream.reply.finish.failed_attempts)
        stream.abort()
        assert ((await reader).finish.reason, len(wire.requests)) == ("abort", 1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_connection_is_reused_even_if_the_bodys_end_trails(protocol):
    async with seam_on([head(), piece(answer(protocol)), 0.002, END], protocol=protocol) as (seam, wire):
        for _ in range(8):
            await seam.complete("hi", model="p/m")
            await asyncio.sleep(0.005)
        assert wire.connections <= 4


async def test_a_seam_without_async_with_outlives_loops_quietly():
    async with Wire([head(), piece(ANSWER), STALL], whole(ANSWER)) as wire:
        program = f"import asyncio, seamreach\nseam = seamreach.Seam({wire.config()})\n"
        program += "for _ in range(3): print(asyncio.run(seam.complete('hi', model='p/m')).text)"
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        process = await asyncio.create_subprocess_exec(sys.executable, "-X", "dev", "-c", program, **pipes)
        lines = (await process.communicate())[0].decode().splitlines()
    assert [line for line in lines if not line.startswith("Executing <")] == ["hi"] * 3  # a busy machine's only note


async def test_attempts_before_output_are_retried_and_their_usage_summed():
    failed = encode("openai-chat", ending("openai-chat")[1], {"error": {"code": 503}})
    reply = await play([RESET], whole(failed), whole(ANSWER), attempts=3)
    assert [attempt.failure.kind for attempt in reply.finish.failed_attempts] == ["network", "overloaded"]
    assert (reply.text, reply.finish.attempts, reply.usage.input_tokens) == ("hi", 3, 20)


@pytest.mark.parametrize("script", [
    [head(), WORD, CLOSE], whole(b"", 401), whole(b"", 429, {"retry-after": "3600"}),
    whole(b"", 500, {"x-should-retry": "false"}),
])  # fmt: skip
async def test_no_retry_follows_output_or_a_failure_that_would_repeat(script):
    finish = (await play(script, whole(ANSWER), attempts=3)).finish
    assert (finish.reason, finish.attempts) == ("error", 1)


START = BlockStart(0, "text")


@pytest.mark.parametrize("chunks", [
    [], ["text"], [BlockStart(1, "text")], [BlockDelta(0, "a")], [START, Finish("stop")], [Usage(), Usage()],
    [START, BlockEnd(0, Text("a"))], [BlockStart(0, "tool_call")], [Finish("tool_calls")], [Finish("error")],
    [Finish("done")],
])  # fmt: skip
async def test_a_faulty_models_stream_ends_in_error(chunks):
    async def faulty():
        for chunk in chunks:
            yield chunk

    assert [chunk async for chunk in Stream(faulty())][-1].failure.kind == "protocol"
