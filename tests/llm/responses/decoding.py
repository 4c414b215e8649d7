"""Runs a decoder without I/O, and checks its chunks without the product's own checker."""

from functools import partial

from seamreach import ChatRequest, Stream, to_json
from seamreach.llm.dialect import Dialect
from seamreach.llm.failures import classify
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.wire import find_protocol


def decode(protocol, *reads, **dialect):
    prepared = ProviderRequest(ChatRequest([]), "m", Dialect(**dialect), "issuer")
    judge = partial(classify, status=200, headers={}, vendor=None)
    decoder = find_protocol(protocol).decoder(prepared, judge, max_event_bytes=1 << 25, max_response_bytes=1 << 28)
    chunks = [chunk for data in reads for chunk in decoder.feed(data)] + decoder.end()
    check(chunks)
    return chunks


def check(chunks):
    *body, finish = chunks
    if body and body[-1].type == "usage":
        body.pop()
    starts, growing = [], {}
    for chunk in body:
        if chunk.type == "block_start":
            assert chunk.index == len(starts)
            starts.append(chunk)
            growing[chunk.index] = ""
        elif chunk.type == "block_delta":
            assert chunk.delta
            growing[chunk.index] += chunk.delta
        else:
            start, block, joined = starts[chunk.index], chunk.block, growing.pop(chunk.index)
            assert block.type == start.kind
            if block.type == "tool_call":
                assert (block.id, block.name, block.arguments) == (start.id, start.name, joined)
            else:
                assert getattr(block, "text", "") == joined
    calls = [start for start in starts if start.kind == "tool_call"]
    assert len({call.id for call in calls if call.id and call.name}) == len(calls)
    assert (finish.reason == "error") == (finish.failure is not None)
    assert finish.reason == "error" or not growing
    assert finish.reason != ("stop" if calls else "tool_calls")
    to_json(chunks)


async def fold(protocol, body, **dialect):
    async def chunks():
        for chunk in decode(protocol, body, **dialect):
            yield chunk

    async for _ in (stream := Stream(chunks())):
        pass
    return stream.reply
