from itertools import chain, count, repeat
from zlib import crc32

import pytest

from tests.llm.responses.bodies import PROTOCOLS, answer, encode, frame, sse, text
from tests.support.wire import STALL, head, piece, play, whole


def endless(opening, unit):
    return chain([head(), piece(opening)], repeat(piece(unit * 200)))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("shape", ["line", "event", "text", "deltas", "comments"])
async def test_an_endless_body_is_refused(protocol, shape):
    script = {
        "line": endless(b"data: ", b"x" * 50),
        "event": endless(b"", b"data: x\n"),
        "text": endless(b"", b"not an event\n\n"),
        "deltas": endless(b"", encode(protocol, text(protocol, "a"))),
        "comments": endless(b"", b": beat\n\n"),
    }[shape]
    reply = await play(script, protocol=protocol, max_event_bytes=20_000, max_response_bytes=100_000)
    assert (reply.finish.failure.kind, "is over max_" in reply.finish.failure.message) == ("protocol", True)


@pytest.mark.parametrize("limit", ["max_event_bytes", "max_response_bytes"])
async def test_each_limit_holds_alone_even_within_one_read(limit):
    assert (
        limit
        in (
            await play(whole(answer("anthropic", "x" * 5000)), protocol="anthropic", **{limit: 1000})
        ).finish.failure.message
    )


async def test_usage_with_ever_new_names_is_refused():
    script = chain([head()], (piece(sse({"usage": {f"{n}-{k}": 1 for k in range(50)}})) for n in count()))
    assert "counts" in (await play(script)).finish.failure.message


async def test_a_flood_of_tiny_events_is_refused_before_the_byte_limit(monkeypatch):
    monkeypatch.setattr("seamreach.llm.wire.decoder.MAX_EVENTS", 1000)
    assert "1,000 events" in (await play(endless(b"", sse(text("openai-chat", "a"))))).finish.failure.message


@pytest.mark.parametrize("length", [1 << 26, 1 << 30, (1 << 32) - 1])
async def test_a_huge_declared_frame_is_refused_without_waiting_for_it(length):

    lengths = length.to_bytes(4) + bytes(4)
    for before in (b"", frame("messageStart", {})):
        script = [head(), piece(before + lengths + crc32(lengths).to_bytes(4)), STALL]
        assert "max_event_bytes" in (await play(script, protocol="bedrock")).finish.failure.message
