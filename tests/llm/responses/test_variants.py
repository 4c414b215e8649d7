import json

import msgspec
import pytest

from seamreach import Message, Usage, to_json
from tests.llm.responses import bodies as b
from tests.llm.responses.bodies import DONE, PROTOCOLS, call_item, chat, encode, ending, message_item, responses
from tests.llm.responses.bodies import fragment as f
from tests.llm.responses.decoding import fold
from tests.support.wire import play, seam_on, whole

A, B = '{"a":1}', '{"b":2}'
CHAT, RESPONSES = PROTOCOLS[:2]
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def cases(names, table):
    return pytest.mark.parametrize(names, table.values(), ids=table)


@each_protocol
async def test_a_rich_answer_is_read_whole(protocol):
    reply = await play(whole(encode(protocol, *b.rich(protocol), *ending(protocol))), protocol=protocol)
    assert (reply.thinking, reply.text) == ("hm", b.TEXT)
    assert [(call.id, call.name, call.arguments) for call in reply.tool_calls] == [("c1", "f", '{"a":"é"}')]
    assert (reply.usage.input_tokens, reply.usage.cache_read_tokens, reply.usage.output_tokens) == (10, 4, 5)
    assert "c2ln" in to_json(reply.message.replay_state)


@cases("fragments, expected", {
    "interleaved": ([f(0, "1", "f"), f(1, "2", "f"), f(0, arguments=A), f(1, arguments=B)], [A, B]),
    "all at index 0": ([f(0, "1", "f", A), f(0, "2", "f", ""), f(0, arguments=B)], [A, B]),
    "index from 1": ([f(1, "1", "f"), f(2, "2", "f"), f(2, arguments=B), f(1, arguments=A)], [A, B]),
    "no index": ([f(None, "1", "f"), f(arguments=A), f(None, "2", "f", B)], [A, B]),
    "no index or id": ([f(name="f", arguments=A), f(name="f", arguments=B)], [A, B]),
    "moving index": ([f(1, "1", "f", '{"a"'), f(2, "", "", ":"), f(3, arguments="1}")], [A]),
    "moving index, repeated name": ([f(0, None, "f", '{"a"'), f(1, None, "f", ":1}")], [A]),
    "repeated name": ([f(0, "1", "f", '{"a":'), f(0, "1", "f", "{}"), f(0, "1", "f", "}")], ['{"a":{}}']),
    "id for each fragment": ([f(0, "1", "f"), f(0, "2", None, A), f(0, "3", None, "")], [A]),
    "id and name for each fragment": ([f(0, "1", "f", '{"a"'), f(0, "2", "f", ":1}")], [A]),
    "late name": ([f(0, "1", None, A), f(0, None, "f")], [A]),
    "late name at a used index": ([f(0, "1", "f", A), f(0, "2", None, B), f(0, None, "f")], [A, B]),
    "late name at a new index": ([f(0, None, "f", A), f(1, arguments=B), f(1, None, "f")], [A, B]),
    "shared id": ([f(0, "1", "f", '{"a"'), f(1, "1", "f"), f(0, "1", "", ":1}"), f(1, "1", "", B)], [A, B]),
    "sent again whole": ([f(0, "1", "f", '{"a"'), f(0, arguments=":1}"), f(0, "1", "f", A)], [A]),
    "no arguments": ([f(0, "1", "f"), f(1, "2", "f", "")], ["{}", "{}"]),
    "object arguments": ([f(0, "1", "f", {"a": 1})], [A]),
    "broken arguments": ([f(0, "1", "f", '{"a":')], ['{"a":']),
})  # fmt: skip
async def test_chat_fragments_reach_their_own_call(fragments, expected):
    reply = await fold(CHAT, encode(CHAT, *fragments, chat("stop")))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("f", text) for text in expected]


def added(item, index=None):
    return responses("output_item.added", item=item, output_index=index)


def done(item, index=None):
    return responses("output_item.done", item=item, output_index=index)


def delta(text, index=None, item_id=None, of="function_call_arguments"):
    return responses(f"{of}.delta", delta=text, output_index=index, item_id=item_id)


ONE, TWO = call_item(1, A), call_item(2, B)


@cases("events, snapshot", {
    "snapshot only": ([], [ONE, TWO]),
    "done only, at one index": ([done(ONE, 0), done(TWO, 0)], []),
    "added only": ([added(ONE), added(TWO)], []),
    "by index alone": ([added(call_item(1), 0), added(call_item(2), 1), delta(A, 0), delta(B, 1)], []),
    "deltas first": ([delta(A, 0), added(call_item(1), 0), delta(B, 1)], [ONE, TWO]),
    "call ids alone": ([added(call_item(1, id=None)), delta(A, None, "x"), done(ONE), done(TWO)], [ONE, TWO]),
    "changing ids": ([added(call_item(1), 0), delta(A, 0, "x"), done(ONE | {"id": "y"}, 0)], [ONE | {"id": "z"}, TWO]),
    "shared call id": ([added(ONE, 0), added(TWO | {"call_id": "c1"}, 1)], []),
    "empty done": ([done(call_item(1), 0)], [ONE, TWO]),
})  # fmt: skip
async def test_responses_calls_come_once_each(events, snapshot):
    reply = await fold(RESPONSES, encode(RESPONSES, *events, responses("completed", response={"output": snapshot})))
    assert [call.arguments for call in reply.tool_calls] == [A, B]


@cases("events, snapshot", {
    "tail in the snapshot": ([delta("a", of="output_text")], [message_item("ab")]),
    "no second added": ([done(message_item("a")), delta("b", of="output_text")], []),
    "one index": ([done(message_item("a"), 0), done(message_item("b", "other"), 0)], []),
    "a second part that opens like the first": (
        [responses("output_text.done", text=part) for part in ("a", "ax")] + [delta("b", of="output_text")], []
    ),
    "only in done": ([responses("output_text.done", text="ab")], []),
})  # fmt: skip
async def test_responses_text_comes_once(events, snapshot):
    reply = await fold(RESPONSES, encode(RESPONSES, *events, responses("completed", response={"output": snapshot})))
    assert (reply.text, reply.finish.reason) == ("ab", "stop")


@pytest.mark.parametrize("protocol, raw, reason", [
    (protocol, *pair.split("=")) for protocol, pairs in {
        CHAT: "length=length sensitive=content_filter error=error new=error",
        RESPONSES: "max_output_tokens=length content_filter=content_filter new=error",
        "anthropic": "model_context_window_exceeded=length refusal=content_filter pause_turn=pause new=error",
        "gemini": "MAX_TOKENS=length SAFETY=content_filter ESCALATION=content_filter MALFORMED_FUNCTION_CALL=error"
        " OTHER=error",
        "bedrock": "max_tokens=length guardrail_intervened=content_filter malformed_tool_use=error new=error",
    }.items() for pair in pairs.split()
])  # fmt: skip
async def test_a_finish_reason_is_kept_and_no_later_stop_hides_it(protocol, raw, reason):
    reply = await fold(protocol, encode(protocol, *b.rich(protocol), ending(protocol, raw)[0], *ending(protocol)))
    assert (reply.finish.reason, reply.finish.raw_reason) == (reason, raw)
    assert bool(reply.tool_calls) == (reason == "tool_calls")


@cases("events, reason", {
    "done alone": ([chat(content="a"), DONE], "stop"),
    "done after a whole call": ([f(0, "1", "f", A), DONE], "tool_calls"),
    "an error after the finish": ([chat("stop", content="a"), {"error": "it broke"}, DONE], "error"),
    "a null error": ([chat("stop", content="a") | {"error": None}], "stop"),
    "done with nothing": ([DONE], "error"),
    "done after half a call": ([f(0, "1", "f", "{"), DONE], "error"),
    "cut in a call that followed a finish": ([f(0, "1", "f", A), chat("tool_calls"), f(1, "2", "f", "{")], "error"),
    "length, then tool_calls": ([f(0, "1", "f", "{"), chat("length"), chat("tool_calls")], "length"),
    "tool_calls with none": ([chat("tool_calls", content="a")], "stop"),
    "refusal": ([chat("stop", refusal="no")], "content_filter"),
})  # fmt: skip
async def test_chat_endings(events, reason):
    assert (await fold(CHAT, encode(CHAT, *events))).finish.reason == reason


@pytest.mark.parametrize("protocol", PROTOCOLS[:4])
@pytest.mark.parametrize("error", [
    b'data: {"error":{"code":429,"message":"m"}}\n\n', b'event: error\ndata: {"type":"rate_limit_error"}\n\n',
    b'{\n "error": {\n  "status": "RESOURCE_EXHAUSTED"\n }\n}\n\n', b'error: {"code":429,"message":"m"}\n\n',
    b'{"code":"Throttling","message":"m"}\n\n',
])  # fmt: skip
async def test_an_error_inside_a_200_is_classified_whatever_follows(protocol, error):
    for before in ([], [b.text(protocol, "a")]):
        assert (await fold(protocol, encode(protocol, *before, error, DONE))).finish.failure.kind == "rate_limit"


@cases("protocol, event, kind", {
    "flat": (CHAT, {"code": "Throttling", "message": "m"}, "rate_limit"),
    "failed": (RESPONSES, responses("failed", response={"error": {"code": "server_error"}}), "server"),
    "exception": ("bedrock", b.frame("throttlingException", {"message": "Too many tokens"}, "exception"), "rate_limit"),
    "stream error": ("bedrock", b.frame("modelStreamErrorException", {}, "exception"), "server"),
    "bad checksum": ("bedrock", b.frame("x", {})[:-4] + b"0000", "protocol"),
})  # fmt: skip
async def test_a_protocols_own_errors(protocol, event, kind):
    body = encode(protocol, b.text(protocol, "a"), event, *ending(protocol))
    assert (await fold(protocol, body)).finish.failure.kind == kind


@cases("protocol, body", {
    "chat": (CHAT, b.dumps({"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]})),
    "chat, no reason": (CHAT, b.dumps({"choices": [{"message": {"content": "a"}}]})),
    "chat, as one event": (CHAT, b.sse({"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]})),
    "responses": (RESPONSES, b.dumps({"status": "completed", "error": None, "output": [message_item("a")]})),
    "anthropic": ("anthropic", b.dumps({"content": [{"type": "text", "text": "a"}], "stop_reason": "end_turn"})),
    "gemini": ("gemini", b.dumps([b.gemini({"text": "a"}), b.gemini(finish="STOP")])),
    "bedrock": ("bedrock", b.dumps({"output": {"message": {"content": [{"text": "a"}]}}, "stopReason": "end_turn"})),
})  # fmt: skip
async def test_a_whole_answer_is_accepted(protocol, body):
    reply = await fold(protocol, body)
    assert (reply.text, reply.finish.reason, reply.usage) == ("a", "stop", None)


@each_protocol
@pytest.mark.parametrize("body", [b"<!doctype html>\n\n<p>Welcome</p>", b"OK", b'{"hello":1}'])
async def test_another_kind_of_body_points_to_the_base_url(protocol, body):
    failure = (await play(whole(body), protocol=protocol)).finish.failure
    assert (failure.kind, "base_url" in failure.message, "<p>" in failure.message) == ("protocol", True, False)


@pytest.mark.parametrize("fields", [
    {"reasoning_content": "t", "reasoning": "t", "content": "a"}, {"reasoning_text": "t", "content": "a"},
    {"reasoning_details": [{"text": "t"}], "reasoning": {"tokens": 1}, "content": "a"},
    {"content": [{"type": "thinking", "thinking": [{"text": "t"}]}, {"type": "text", "text": "a"}]},
])  # fmt: skip
async def test_reasoning_is_read_once_and_kept_apart(fields):
    reply = await fold(CHAT, b.sse(chat("stop", **fields)))
    assert (reply.thinking, reply.text) == ("t", "a")


@pytest.mark.parametrize("content, tags, expected", [
    ("\n<think>t<</think>a", True, ("t<", "a")), ("  <b>", True, ("", "  <b>")), ("<think>", False, ("", "<think>")),
])  # fmt: skip
async def test_think_tags_are_split_only_where_configured(content, tags, expected):
    reply = await fold(CHAT, encode(CHAT, *(chat(content=c) for c in content), chat("stop")), think_tags=tags)
    assert (reply.thinking, reply.text) == expected


async def test_a_surrogate_pair_split_over_events_is_joined():
    body = (
        encode(CHAT, chat(content="@"), chat("stop", content="#")).replace(b"@", rb"\ud83d").replace(b"#", rb"\ude42")
    )
    assert (await fold(CHAT, body)).text == "🙂"


async def test_anthropic_deltas_go_by_their_own_kind():
    start = b.block("start", 1, content_block={"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}})
    thought = b.block("delta", 1, delta={"thinking": "t"})
    reply = await fold("anthropic", encode("anthropic", start, thought, b.text("anthropic", "a"), *ending("anthropic")))
    assert (reply.thinking, reply.text, reply.tool_calls[0].arguments) == ("t", "a", A)


async def test_a_gemini_stop_in_mid_answer_does_not_vouch_for_the_rest():
    code = [b.gemini({"executableCode": {"code": "1"}}, finish="STOP"), b.gemini({"codeExecutionResult": {}})]
    for events in (code[:1], code, [b.gemini({"text": "a"}, finish="STOP"), b.gemini({"text": "b"})]):
        assert (await fold("gemini", encode("gemini", *events))).finish.failure.kind == "network"
        assert (await fold("gemini", encode("gemini", *events, *ending("gemini")))).finish.reason == "stop"


async def test_gemini_parts_may_hold_nulls_or_both_text_and_a_call():
    parts = [{"text": "a", "functionCall": None}, {"text": "b", "functionCall": {"name": "f"}}]
    reply = await fold("gemini", b.sse(b.gemini(*parts, {"functionCall": {"name": "f"}}, finish="STOP")))
    assert (reply.text, [call.arguments for call in reply.tool_calls]) == ("ab", ["{}", "{}"])


@cases("reports, expected", {
    "last wins": ([{"prompt_tokens": 9}, {"prompt_tokens": 7.0}, {"prompt_tokens": None}], Usage(7)),
    "miss": ([{"prompt_tokens": 9, "prompt_cache_hit_tokens": 2, "prompt_cache_miss_tokens": 7}], Usage(9, None, 2)),
    "gap": ([{"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 7}], Usage(1, 6, reasoning_tokens=4)),
    "absurd": ([{"prompt_tokens": -1, "completion_tokens": 10**18}], None),
})  # fmt: skip
async def test_chat_usage(reports, expected):
    assert (await fold(CHAT, encode(CHAT, chat("stop"), *({"usage": report} for report in reports)))).usage == expected


@pytest.mark.parametrize("total, output", [(6, 5), (9, 8)])
async def test_reasoning_is_added_only_where_the_total_shows_it_was_left_out(total, output):
    google = {"promptTokenCount": 1, "candidatesTokenCount": 5, "thoughtsTokenCount": 3, "totalTokenCount": total}
    assert (await fold("gemini", b.sse(b.gemini(finish="STOP", usageMetadata=google)))).usage.output_tokens == output
    usage = {"input_tokens": 1, "output_tokens": 5, "output_tokens_details": {"reasoning_tokens": 3}}
    event = responses("completed", response={"usage": usage | {"total_tokens": total}})
    assert (await fold(RESPONSES, b.sse(event))).usage.output_tokens == output


async def test_a_stop_sequence_that_the_target_does_not_take_is_applied_here():
    body = encode(RESPONSES, *(b.text(RESPONSES, text) for text in ("aE", "bEN", "Dc")), *ending(RESPONSES))
    async with seam_on(whole(body), protocol=RESPONSES) as (seam, _):
        assert (await seam.complete("hi", model="p/m", stop=["END"])).text == "aEb"


async def test_what_claude_spent_on_compacting_is_counted():
    steps = [{"type": kind, "input_tokens": 100, "output_tokens": 10} for kind in ("compaction", "message")]
    usage = {"input_tokens": 100, "output_tokens": 10, "iterations": steps}
    start = {"type": "message_start", "message": {"usage": usage}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    assert (await fold("anthropic", encode("anthropic", start, end))).usage == Usage(200, 20)


@pytest.mark.parametrize("content_type", ["text/event-stream; charset=iso-8859-1", "text/html", "application/json"])
async def test_the_bytes_decide_and_not_the_content_type(content_type):
    document = {"choices": [{"message": {"content": b.TEXT}, "finish_reason": "stop"}]}
    pretty = json.dumps(document, indent=0, ensure_ascii=False).replace("\n", "\r\n\r\n").encode("utf-8-sig")
    for body in (b.answer(CHAT, b.TEXT), pretty):
        assert (await play(whole(body, 200, {"content-type": content_type}))).text == b.TEXT


@pytest.mark.parametrize("protocol", PROTOCOLS[1:4])
async def test_a_closing_event_with_no_reason_is_a_cut(protocol):
    reply = await fold(protocol, encode(protocol, *b.rich(protocol), {"type": "message_stop"}, DONE))
    assert (reply.finish.failure.kind, reply.tool_calls) == ("network", [])


@pytest.mark.parametrize("protocol", [CHAT, "gemini"])
async def test_an_invented_id_is_new_in_each_turn(protocol):
    call = f(0, None, "f", A) if protocol == CHAT else b.gemini({"functionCall": {"name": "f"}})
    history = [Message.user("Go.")]
    async with seam_on(whole(encode(protocol, call, *ending(protocol))), protocol=protocol) as (seam, _):
        for _ in range(3):
            reply = await seam.complete(history, model="p/m")
            history += [reply.message, Message.tool_result(reply.tool_calls[0].id, "Done.")]
    assert len({call.id for message in history for call in message.tool_calls}) == 3


async def test_arguments_in_both_the_start_and_the_deltas_come_once():
    start = b.block("start", 2, content_block={"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}})
    reply = await fold("anthropic", encode("anthropic", start, b.arguments("anthropic", A), *ending("anthropic")))
    assert reply.tool_calls[0].arguments == A


async def test_one_delta_may_hold_thinking_text_and_a_call():
    call = {"id": "1", "function": {"name": "f", "arguments": A}}
    reply = await fold(CHAT, b.sse(chat("stop", reasoning="t", content="a", tool_calls=[call])))
    assert (reply.thinking, reply.text, reply.tool_calls[0].arguments) == ("t", "a", A)


async def test_a_tool_that_a_responses_provider_runs_is_not_the_callers():
    item = {"type": "mcp_call", "id": "m", "name": "f", "arguments": A}
    events = [added(item, 0), delta(A, 0, "m", of="mcp_call_arguments"), done(item, 0), *ending(RESPONSES)]
    reply = await fold(RESPONSES, encode(RESPONSES, *events))
    assert ([block.type for block in reply.message.content], reply.finish.reason) == (["opaque"], "stop")


async def test_claudes_last_counts_win_and_a_null_keeps_the_earlier():
    first = {"input_tokens": 90, "cache_read_input_tokens": 5, "output_tokens": 1}
    last = {"input_tokens": 7, "cache_read_input_tokens": None, "output_tokens": 3}
    start = {"type": "message_start", "message": {"usage": first}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last}
    assert (await fold("anthropic", encode("anthropic", start, end))).usage == Usage(12, 3, 5)


CALL = {"id": "1", "name": "f"}


@cases("protocol, body", {
    "chat": (CHAT, {"choices": [
        {"message": {"tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {"a": "@"}}}]},
         "finish_reason": "tool_calls"},
    ]}),
    "anthropic": ("anthropic", {"type": "message", "stop_reason": "tool_use", "content": [
        {"type": "server_tool_use", **CALL, "input": {"a": "@"}}, {"type": "tool_use", **CALL, "input": {"a": "@"}},
    ]}),
    "gemini": ("gemini", {"candidates": [
        {"content": {"parts": [{"other": "@"}, {"functionCall": {**CALL, "args": {"a": "@"}}}]}, "finishReason": "STOP"}
    ]}),
    "bedrock": ("bedrock", {"stopReason": "tool_use", "output": {"message": {"content": [
        {"toolUse": {"toolUseId": "1", "name": "f", "input": {"a": "@"}}},
    ]}}}),
})  # fmt: skip
async def test_arguments_that_come_as_an_object_keep_every_digit(protocol, body):
    reply = await fold(protocol, json.dumps(body).replace('"@"', "99999999999999.99").encode())
    assert [call.arguments for call in reply.tool_calls] == ['{"a":99999999999999.99}']
    assert msgspec.json.encode(reply.message)  # The next request holds this message.
