"""A relay passes what it does not know, but never a secret or a false ending, and repairs what a vendor refuses."""

import json

import pytest

from tests.server.models.clients import CLIENTS, HI, Chat, Messages, Responses
from tests.server.models.test_gemini import ASK, candidate, recorded, stream_of
from tests.server.models.test_relay import ANSWERS, SAID, choice, document, events, post, relayed, sent
from tests.support.wire import whole

SECRET = "sk-test-0123456789"
BEGUN = {
    Chat: [choice(0, role="assistant", content="Sun")],
    Responses: [
        {"type": "response.created", "response": {"id": "r1", "output": []}},
        {"type": "response.output_text.delta", "item_id": "m1", "output_index": 0, "delta": "Sunny."},
    ],
    Messages: [
        {"type": "message_start", "message": {"id": "m1", "content": [], "usage": {"input_tokens": 3}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Sun"}},
    ],
}
ENDED = {
    Chat: [choice(0, "stop"), "[DONE]"],
    Responses: [{"type": "response.completed", "response": {"id": "r1", "status": "completed", "output": [SAID]}}],
    Messages: [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}],
}
ENDING = {Chat: '"stop"', Responses: "response.completed", Messages: "message_stop"}
ERRORS = [
    {"detail": f"bad key {SECRET}"},
    {"errors": [{"message": f"bad key {SECRET}"}]},
    {"choices": [], "base_resp": {"status_code": 1004, "status_msg": f"bad key {SECRET}"}},
]
GUARD = {"output_guard": [r"\d{3}-\d{4}", "[A-Z]{60}"]}
REFUSAL = {"type": "invalid_request_error", "code": "theirs", "details": {"at": 1}}


async def streamed(gateway, kind, **fields):
    return await (await post(gateway, kind, stream=True, **fields)).text()


@pytest.mark.parametrize("kind", CLIENTS)
async def test_an_error_of_any_shape_ends_the_answer_and_shows_no_secret(tmp_path, kind):
    scripts = [events(*BEGUN[kind], error, *ENDED[kind]) for error in ERRORS]
    async with relayed(tmp_path, kind, *scripts) as (gateway, _):
        for error in ERRORS:
            text = await streamed(gateway, kind)
            assert ("bad key" in text, SECRET in text, ENDING[kind] in text) == (True, False, False), error


@pytest.mark.parametrize(
    ("kind", "event"),
    [
        (Chat, {"novel": SECRET}),
        (Chat, choice(0, novel=SECRET)),
        (Messages, {"type": "novel", "delta": SECRET, "error": "none"}),
        (Messages, {"type": "content_block_delta", "index": 0, "delta": {"type": "novel", "text": {"a": SECRET}}}),
        (Messages, {"type": "content_block_delta", "index": 0, "delta": {"type": "novel", "partial_json": SECRET}}),
        (Responses, {"type": "response.novel", "item": SECRET, "response": 1}),
        (Responses, {"type": "response.novel_call.failed", "item_id": "t", "error": {"message": SECRET}}),
    ],
)
async def test_an_unknown_event_passes_without_its_secret(tmp_path, kind, event):
    async with relayed(tmp_path, kind, events(*BEGUN[kind], event, *ENDED[kind])) as (gateway, _):
        text = await streamed(gateway, kind)
    assert ("novel" in text, SECRET in text, ENDING[kind] in text) == (True, False, True)


@pytest.mark.parametrize(("rest", "is_finished"), [([choice(0, "stop")], True), ([], False)])
async def test_a_named_chat_event_keeps_its_name_and_vouches_for_nothing(tmp_path, rest, is_finished):
    first, *later = [f"data: {json.dumps(event)}\n\n" for event in (*BEGUN[Chat], {"detail": SECRET}, *rest)]
    body = f"{first}event: tool.progress\n{''.join(later)}data: [DONE]\n\n"
    async with relayed(tmp_path, Chat, whole(body.encode())) as (gateway, _):
        text = await streamed(gateway, Chat)
    assert ("event: tool.progress\n" in text, SECRET in text, '"stop"' in text) == (True, False, is_finished)


async def test_a_choice_that_never_began_is_a_cut_unless_the_provider_ends_properly(tmp_path):
    one = [*BEGUN[Chat], choice(0, "stop")]
    async with relayed(tmp_path, Chat, events(*one), events(*one, "[DONE]"), document(ANSWERS[Chat])) as (gateway, _):
        assert '"error"' in await streamed(gateway, Chat, n=2)
        assert '"error"' not in await streamed(gateway, Chat, n=2)
        assert (await post(gateway, Chat, n=2)).status == 200


@pytest.mark.parametrize(
    ("middle", "count", "is_error"),
    [([{"detail": "bad key dummy"}], 1, True), ([{"novel": "dummy"}], 1, False), ([], 2, True)],
)
async def test_gemini_streams_follow_the_same_rules(tmp_path, middle, count, is_error):
    answer = stream_of(candidate("Sun"), *middle, candidate("ny.", finishReason="STOP"))
    async with recorded(tmp_path, answer) as (http, _):
        body = ASK | {"generationConfig": {"candidateCount": count}}
        text = await (await http.post("/v1beta/models/g/m:streamGenerateContent?alt=sse", json=body)).text()
    assert ('"error"' in text, "STOP" in text, "dummy" in text) == (is_error, not is_error, False)


@pytest.mark.parametrize(
    ("message", "turn"),
    [
        ("unknown variant `developer`", {"role": "developer", "content": "Yes."}),
        ("Bad request.", {"role": "assistant", "content": "Yes.", "annotations": [], "refusal": None}),
        ("content must be a string", {"role": "assistant", "content": [{"type": "text", "text": "Yes."}]}),
        ("property 'executed_tools' is unsupported", {"role": "assistant", "content": "Yes.", "executed_tools": [1]}),
        ("'reasoning_content' is unsupported", {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}),
    ],
)
async def test_a_refused_request_is_translated_if_that_sends_something_else(tmp_path, message, turn):
    scripts = document({"error": {"message": message}}, 400), events(*BEGUN[Chat], *ENDED[Chat])
    async with relayed(tmp_path, Chat, *scripts, recovery={}) as (gateway, wire):
        assert (await post(gateway, Chat, messages=[turn, *HI])).status == 200
    role = turn["role"].replace("developer", "system")
    assert (sent(wire, 0)["messages"][0], sent(wire)["messages"][0]) == (turn, {"role": role, "content": "Yes."})


@pytest.mark.parametrize(("turn", "attempts"), [({"role": "developer"}, 2), ({"role": "user", "nmae": "Al"}, 1)])
async def test_a_clients_own_mistake_keeps_the_providers_error(tmp_path, turn, attempts):
    refusal = document({"error": REFUSAL | {"message": "Unknown parameter: nmae."}}, 400)
    async with relayed(tmp_path, Chat, refusal, recovery={}) as (gateway, wire):
        response = await post(gateway, Chat, messages=[turn | {"content": "Hi."}, *HI])
        assert (await response.json())["error"].items() >= REFUSAL.items()
    assert (response.status, len(wire.requests)) == (400, attempts)


@pytest.mark.parametrize(
    ("vendor", "role", "limit"),
    [
        ("deepseek", "system", "max_tokens"),
        ("azure", "developer", "max_completion_tokens"),
        ("openai", "developer", "max_tokens"),
    ],
)
async def test_what_a_vendor_is_known_to_refuse_is_patched_beforehand(tmp_path, vendor, role, limit):
    async with relayed(tmp_path, Chat, document(ANSWERS[Chat]), provider={"vendor": vendor}) as (gateway, wire):
        await post(gateway, Chat, messages=[{"role": "developer", "content": "Be brief."}, *HI], max_tokens=9)
    assert sent(wire) == {"model": "m", "messages": [{"role": role, "content": "Be brief."}, *HI], limit: 9}


async def test_every_item_that_followed_dropped_reasoning_loses_its_id(tmp_path):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "theirs"}
    tied = [{"type": "web_search_call", "id": "ws_1"}, {"type": "hologram", "id": "h1"}, SAID]
    scripts = document({"error": {"message": "Bad encrypted content."}}, 400), document(ANSWERS[Responses])
    async with relayed(tmp_path, Responses, *scripts, recovery={}) as (gateway, wire):
        await post(gateway, Responses, input=[*HI, reasoning, *tied, *HI, SAID, *HI])
    assert [item.get("id") for item in sent(wire)["input"]] == [None] * 5 + ["m1", None]


async def test_a_tool_that_runs_another_model_needs_a_grant_wherever_it_is(tmp_path):
    async with relayed(tmp_path, Messages, document(ANSWERS[Messages]), agent={"models": ["p/m"]}) as (gateway, _):
        for model, status in (({"model": "m"}, 200), ({"model": "big"}, 403), ({}, 403)):
            tool = {"type": "advisor_20260301", "name": "advisor"} | model
            added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}
            compacted = {"type": "compaction", "content": "So far.", "tool_changes": [added]}
            for fields in (
                {"tools": [tool]},
                {"tools": [{"type": "image_generation"} | model]},
                {"tools": [{"type": "openrouter:advisor", "parameters": model}]},
                {"messages": [*HI, {"role": "system", "content": [added]}]},
                {"messages": [*HI, {"role": "assistant", "content": [compacted]}, *HI]},
            ):
                assert (await post(gateway, Messages, **fields)).status == status, fields
        schema = {"type": "object", "properties": {"n": {"type": "integer"}, "model": {"enum": ["big"]}}}
        assert (await post(gateway, Messages, structured_outputs={"json": schema}, novel=schema)).status == 200


async def test_what_another_protocol_is_not_sent_neither_needs_a_grant_nor_makes_it_unfit(tmp_path):
    answer = events(*BEGUN[Chat], *ENDED[Chat])
    async with relayed(tmp_path, Chat, answer, agent={"models": ["p/m"]}) as (gateway, _):
        assert (await post(gateway, Responses, tools=[{"type": "image_generation"}])).status == 200
        assert (await post(gateway, Messages, inference_geo="global")).status == 200
        assert (await post(gateway, Messages, inference_geo="us")).status == 400


@pytest.mark.parametrize(
    ("fields", "is_cut"),
    [
        ({"text": {"format": {"description": "Never 555-1234."}}, "instructions": "Never 555-1234."}, False),
        ({"output": [{"type": "image_generation_call", "id": "i", "result": "QUJD" * 40}]}, False),
        ({"output": [{"type": "hologram", "image_url": {"url": "data:image/png;base64," + "QUJD" * 40}}]}, False),
        ({"output": [{"type": "image_generation_call", "id": "i", "revised_prompt": "555-1234"}]}, True),
        ({"output": [{"type": "hologram", "result": "555-1234"}]}, True),
        ({"novel": {"text": "555-1234"}}, True),
    ],
)
async def test_the_guard_skips_only_media_and_the_echoed_request(tmp_path, fields, is_cut):
    async with relayed(tmp_path, Responses, document(ANSWERS[Responses] | fields), **GUARD) as (gateway, _):
        for stream in (True, False):
            assert ("content_filter" in await (await post(gateway, Responses, stream=stream)).text()) == is_cut


async def test_beta_lists_are_joined_and_an_unknown_effort_passes(tmp_path):
    provider = {"headers": {"Anthropic-Beta": "ours,both"}}
    async with relayed(tmp_path, Messages, document(ANSWERS[Messages]), provider=provider) as (gateway, wire):
        gateway.http.headers["anthropic-beta"] = "both, theirs"
        await post(gateway, Messages, model="p/claude-sonnet-4-6", output_config={"effort": "ultra"})
    assert wire.requests[0].lower().count(b"anthropic-beta") == 1
    assert b": ours,both,theirs\r\n" in wire.requests[0]
    assert sent(wire)["output_config"] == {"effort": "ultra"}
