"""The encoders write what strict clients need, in whatever order the chunks come."""

import json
import random

import pytest

from seamreach import BlockDelta, BlockEnd, BlockStart, Finish, Opaque, Text, Thinking, ToolCall
from seamreach.llm.wire.anthropic.outgoing import MessagesEncoder
from seamreach.llm.wire.openai_chat.outgoing import ChatEncoder

SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "x"}}
BLOCKS = [
    Thinking("Hm\u2028so"),
    Opaque({"type": "executableCode"}),
    Text("a\u2029b\x85c"),
    ToolCall("c1", "f", '{"a":1}'),
    Opaque(SEARCH),
    ToolCall("c2", "g", '{"b":"é"}'),
]


def interleaved(seed):
    """The chunks of BLOCKS, which start in order and otherwise mix at random."""
    rng, waiting, open_blocks, chunks = random.Random(seed), list(enumerate(BLOCKS)), [], []
    while waiting or open_blocks:
        if waiting and (not open_blocks or rng.random() < 0.3):
            index, block = waiting.pop(0)
            chunks.append(BlockStart(index, block.type, getattr(block, "id", None), getattr(block, "name", None)))
            text = getattr(block, "text", None) or getattr(block, "arguments", "")
            open_blocks.append([*(BlockDelta(index, letter) for letter in text), BlockEnd(index, block)])
        else:
            chunks.append(rng.choice(open_blocks).pop(0))
            open_blocks = [rest for rest in open_blocks if rest]
    return [*chunks, Finish("tool_calls")]


def events(data):
    """Read as a careless client would, with `splitlines`."""
    lines = [line.removeprefix("data: ") for line in data.decode().splitlines() if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def test_messages_blocks_never_interleave():
    for seed in range(50):
        start, *body, delta, stop = events(MessagesEncoder(model="m").feed(interleaved(seed)))
        assert [start["type"], delta["type"], stop["type"]] == ["message_start", "message_delta", "message_stop"]
        closed, current = [], None
        for event in body:
            assert event["index"] == len(closed)
            assert (current is None) == (event["type"] == "content_block_start")
            if event["type"] == "content_block_start":
                assert not event["content_block"].get("input")
                current = [event["content_block"]["type"], ""]
            elif event["type"] == "content_block_delta":
                field = {"text": "text", "thinking": "thinking"}.get(current[0], "partial_json")
                current[1] += event["delta"][field]
            else:
                closed.append(tuple(current))
                current = None
        assert closed == [
            ("thinking", "Hm\u2028so"),
            ("text", "a\u2029b\x85c"),
            ("tool_use", '{"a":1}'),
            ("server_tool_use", '{"query":"x"}'),
            ("tool_use", '{"b":"é"}'),
        ]


def test_chat_calls_count_from_zero_and_keep_their_own_arguments():
    for seed in range(50):
        deltas = [event["choices"][0]["delta"] for event in events(ChatEncoder(model="m").feed(interleaved(seed)))]
        arguments = ["", ""]
        for call in (call for delta in deltas for call in delta.get("tool_calls", [])):
            arguments[call["index"]] += call["function"]["arguments"]
        assert arguments == ['{"a":1}', '{"b":"é"}']
        assert "".join(delta.get("content", "") for delta in deltas) == "a\u2029b\x85c"


@pytest.mark.parametrize("encoder", [ChatEncoder, MessagesEncoder])
def test_a_delta_is_written_as_soon_as_it_comes(encoder):
    answer = encoder(model="m")
    answer.feed([BlockStart(0, "text")])
    assert b'"now"' in answer.feed([BlockDelta(0, "now")])


@pytest.mark.parametrize("encoder", [ChatEncoder, MessagesEncoder])
@pytest.mark.parametrize("reason", ["error", "abort"])
def test_a_failure_is_the_last_event_and_nothing_looks_finished(encoder, reason):
    data = encoder(model="m").feed([BlockStart(0, "text"), BlockDelta(0, "So"), Finish(reason)])
    assert "unfinished" in events(data)[-1]["error"]["message"]
    assert not any(word in data for word in (b"[DONE]", b"_stop", b"message_delta", b'"finish_reason":"'))


@pytest.mark.parametrize("encoder", [ChatEncoder, MessagesEncoder])
def test_chunks_with_no_finish_are_not_a_whole_answer(encoder):
    assert encoder(model="m").whole(interleaved(0)[:-1]).status == 502


def test_arguments_that_are_no_object_do_not_pass_for_an_empty_call():
    answer = MessagesEncoder(model="m").whole([BlockEnd(0, ToolCall("c", "f", '{"a":')), Finish("length")])
    assert json.loads(answer.body)["content"][0]["input"] == {"INVALID_JSON": '{"a":'}
