"""What a provider answers reaches the library and a client of another protocol, or its loss is told."""

import json

import aiohttp
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from seamreach import Agent, Image, Message, Seam, Text, ToolCall
from seamreach.agent.run import RunFailed
from seamreach.testing import Call, Say
from tests.llm.responses.decoding import fold
from tests.server.models.clients import HI, KEY, Chat, Messages, Responses, served
from tests.server.models.test_relay import SAID, choice, document, events, sent
from tests.support.wire import Wire

both_ways = pytest.mark.parametrize("stream", [True, False])
PICTURE = Image(media_type="image/png", data="QUJD")
APPROVAL = {"type": "mcp_approval_request", "id": "a1", "name": "refund", "arguments": "{}", "server_label": "shop"}
SHELL = {"type": "shell_call", "id": "s1", "call_id": "c1", "action": {"commands": ["ls"]}}


def response(*output):
    return {"status": "completed", "output": output}


def completion(finish="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish}]}


def candidate(*parts, finish="STOP", **fields):
    return {"candidates": [{"content": {"parts": parts}, "finishReason": finish, **fields}]}


async def read(protocol, answer):
    return await fold(protocol, json.dumps(answer).encode())


async def chat(gateway, model, stream, **fields):
    async with Chat(gateway.url) as client:
        if not stream:
            return await client.sdk.chat.completions.create(model=model, messages=HI, **fields)
        state = ChatCompletionStreamState()
        async for chunk in await client.sdk.chat.completions.create(model=model, messages=HI, stream=True, **fields):
            state.handle_chunk(chunk)
        # The SDK's snapshot keeps the first chunk's tier, and we learn it only at the end.
        return state.current_completion_snapshot.model_copy(update={"service_tier": chunk.service_tier})


async def respond(gateway, model, stream):
    async with Responses(gateway.url) as client:
        if not stream:
            return await client.sdk.responses.create(model=model, input="Hi")
        async with client.sdk.responses.stream(model=model, input="Hi") as answer:
            return await answer.get_final_response()


@both_ways
async def test_a_refusal_stays_a_refusal(provider, gateway, stream):
    provider.play([Say(refusal="I will not.", service_tier="flex"), Say(refusal="I will not.", service_tier="flex")])
    whole = await chat(gateway, "via-openai-responses/m", stream)
    [said] = whole.choices
    assert (said.message.refusal, said.finish_reason, whole.service_tier) == ("I will not.", "stop", "flex")
    assert not said.message.content
    answer = await respond(gateway, "via-openai-chat/m", stream)
    assert (answer.output[0].content[0].refusal, answer.status) == ("I will not.", "completed")
    assert answer.service_tier == "flex"


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses"])
async def test_a_remote_seam_gets_the_typed_answer(provider, gateway, protocol):
    provider.play([Say("Here.", refusal="No more.", images=[PICTURE], service_tier="priority")])
    async with Seam(url=gateway.url, key=KEY) as seam:
        reply = await seam.complete("Draw", model=f"via-{protocol}/m")
    assert reply.message.content == [Text("Here."), Text("No more.", is_refusal=True), PICTURE]
    assert (reply.finish.reason, reply.finish.service_tier) == ("content_filter", "priority")


@both_ways
async def test_a_generated_image_reaches_the_clients_that_have_a_form_for_it(provider, gateway, stream):
    provider.play([Say(images=[PICTURE, PICTURE])] * 2)
    images = (await chat(gateway, "via-bedrock/m", stream)).choices[0].message.images
    assert [image["image_url"]["url"] for image in images] == [PICTURE.as_url()] * 2
    output = (await respond(gateway, "via-openai-chat/m", stream)).output
    assert [(item.type, item.result) for item in output] == [("image_generation_call", "QUJD")] * 2


@both_ways
async def test_an_image_for_a_messages_client_is_noticed_beside_text_and_fails_alone(provider, http, stream):
    provider.play([Say("A cat.", images=[PICTURE]), Say(images=[PICTURE])])
    body = {"model": "via-openai-chat/m", "max_tokens": 99, "messages": HI, "stream": stream}
    async with http.post("/v1/messages", json=body) as answer:
        told = await answer.text() if stream else answer.headers["x-seamreach-notices"]
        assert answer.status == 200 and "the answer's image was dropped" in told
    async with http.post("/v1/messages", json=body) as answer:
        text = await answer.text()
        assert "means nothing without its image" in text and "end_turn" not in text


@pytest.mark.parametrize(
    ("protocol", "answer", "echoed"),
    [
        (
            "gemini",
            candidate({"inlineData": {"mimeType": "image/png", "data": "QUJD"}, "thoughtSignature": "U0lH"}),
            {"inlineData": {"mimeType": "image/png", "data": "QUJD"}, "thoughtSignature": "U0lH"},
        ),
        (
            "openai-responses",
            response({"type": "image_generation_call", "id": "ig_1", "result": "QUJD"}),
            {"type": "image_generation_call", "id": "ig_1", "result": "QUJD"},
        ),
    ],
)
async def test_an_image_goes_back_to_its_provider_as_it_came(tmp_path, protocol, answer, echoed):
    async with Wire(document(answer), document(answer)) as wire:
        async with served(tmp_path, wire.config(protocol)["providers"]) as gateway, Chat(gateway.url) as client:
            first = await client.sdk.chat.completions.create(model="p/m", messages=HI)
            history = [*HI, first.choices[0].message.to_dict(), *HI]
            await client.sdk.chat.completions.create(model="p/m", messages=history)
        body = sent(wire)
    assert (body["contents"][1]["parts"] if protocol == "gemini" else body["input"][1:-1]) == [echoed]


@both_ways
async def test_custom_and_legacy_calls_come_back_in_the_form_that_was_declared(provider, gateway, stream):
    provider.play([Say(calls=[Call("sql", {"input": 'SELECT "1"'})]), Say(calls=[Call("f", {"a": 1})])])
    tools = [{"type": "custom", "custom": {"name": "sql"}}]
    [call] = (await chat(gateway, "via-anthropic/m", stream, tools=tools)).choices[0].message.tool_calls
    assert (call.type, call.to_dict()["custom"]) == ("custom", {"name": "sql", "input": 'SELECT "1"'})
    [said] = (await chat(gateway, "via-anthropic/m", stream, functions=[{"name": "f"}])).choices
    assert (said.finish_reason, said.message.tool_calls) == ("function_call", None)
    assert (said.message.function_call.name, json.loads(said.message.function_call.arguments)) == ("f", {"a": 1})


async def test_the_library_reads_a_custom_call_as_a_function_of_one_string():
    call = {"id": "c1", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    reply = await read("openai-chat", completion("tool_calls", tool_calls=[call]))
    assert reply.tool_calls == [ToolCall("c1", "sql", '{"input":"SELECT 1"}')]


@both_ways
@pytest.mark.parametrize(
    ("fields", "matched"),
    [({"stop_reason": "three"}, "three"), ({"matched_stop": "###"}, "###"), ({"stop_reason": 128009}, None)],
)
async def test_a_matched_stop_sequence_is_named(tmp_path, stream, fields, matched):
    last = choice(0, "stop", content="one two")
    last["choices"][0] |= fields
    async with (
        Wire(events(last, "[DONE]")) as wire,
        served(tmp_path, wire.config("openai-chat")["providers"]) as gateway,
        Messages(gateway.url) as client,
    ):
        ask = {"model": "p/m", "max_tokens": 99, "messages": HI, "stop_sequences": ["three", "###"]}
        if stream:
            async with client.sdk.messages.stream(**ask) as answer:
                message = await answer.get_final_message()
        else:
            message = await client.sdk.messages.create(**ask)
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence" if matched else "end_turn", matched)


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ([APPROVAL], 400),
        ([SAID, APPROVAL], 400),
        ([SAID, SHELL], 400),
        ([{"type": "hologram"}], 400),
        ([{"type": "hologram"}, SAID], 200),
        ([SHELL, {"type": "shell_call_output", "id": "s2", "call_id": "c1"}, SAID], 200),
    ],
)
async def test_an_item_without_a_form_fails_the_call_only_if_the_answer_needs_it(tmp_path, output, status):
    async with (
        Wire(document(response(*output))) as wire,
        served(tmp_path, wire.config("openai-responses")["providers"]) as gateway,
        aiohttp.ClientSession(gateway.url, headers={"authorization": f"Bearer {KEY}"}) as http,
        http.post("/v1/chat/completions", json={"model": "p/m", "messages": HI}) as answer,
    ):
        told = await answer.text() + answer.headers.get("x-seamreach-notices", "")
    assert answer.status == status
    assert next(item["type"] for item in output if item is not SAID) in told


async def test_an_agent_does_not_take_an_approval_request_for_an_answer():
    async with Wire(document(response(SAID, APPROVAL))) as wire, Seam(wire.config("openai-responses")) as seam:
        with pytest.raises(RunFailed, match="mcp_approval_request"):
            await Agent(seam, model="p/m").run("Refund it")


async def test_a_session_keeps_a_generated_image(provider, tmp_path):
    provider.play([Say(images=[PICTURE]), "Done."])
    async with Seam({"providers": {"p": provider.config()}}) as seam:
        for prompt in ("Draw a cat", "Thanks"):
            await Agent(seam, model="p/m", sessions=tmp_path).run(prompt, session="s")
    assert any(PICTURE in message.content for message in provider.requests[1].request.messages)


async def test_the_guard_reads_a_refusal_and_an_images_url(provider):
    provider.play([Say(refusal="No, the code is 1234."), Say(images=[Image(url="https://example.com/1234")])])
    async with Seam({"providers": {"p": provider.config()}, "output_guard": ["1234"]}) as seam:
        replies = [await seam.complete("Hi", model="p/m") for _ in range(2)]
    assert [reply.finish.raw_reason for reply in replies] == ["output_guard"] * 2
    assert not any("1234" in repr(reply.message) for reply in replies)


async def test_audio_is_an_opaque_block_with_a_notice():
    pieces = [choice(0, audio={"id": "a", "data": "QQ==", "transcript": "H"}), choice(0, audio={"data": "Qg=="})]
    async with Wire(events(*pieces, choice(0, "stop"))) as wire, Seam(wire.config("openai-chat")) as seam:
        reply = await seam.complete("Speak", model="p/m")
    assert reply.message.content[0].data == {"type": "audio", "id": "a", "data": "QUI=", "transcript": "H"}
    assert "audio" in reply.finish.notices[-1]


@pytest.mark.parametrize(
    ("protocol", "answer"),
    [
        ("openai-chat", completion(video={"url": "https://example.com/v"})),
        ("openai-chat", completion(content=[{"type": "video"}])),
        ("openai-responses", response(SAID | {"content": [{"type": "video"}]})),
        ("bedrock", {"output": {"message": {"content": [{"video": {}}]}}, "stopReason": "end_turn"}),
    ],
)
async def test_an_answer_of_nothing_but_unknown_content_fails(protocol, answer):
    assert "without its video" in (await read(protocol, answer)).finish.failure.message


async def test_the_words_of_search_results_are_kept():
    page = {"url": "https://example.com", "title": "Refunds", "snippet": "Nineteen days."}
    found = {"retrievedContext": {"uri": page["url"], "text": page["snippet"]}}
    grounding = {"groundingChunks": [found], "groundingSupports": [{"groundingChunkIndices": [0]}]}
    for protocol, answer in (
        ("openai-chat", completion(content="Soon.") | {"search_results": [page]}),
        ("gemini", candidate({"text": "Soon."}, groundingMetadata=grounding)),
    ):
        assert [(each.url, each.quote) for each in (await read(protocol, answer)).sources] == [
            (page["url"], page["snippet"])
        ]


async def test_a_page_that_gemini_recites_is_a_source():
    recited = {"citationSources": [{"startIndex": 3, "endIndex": 7, "uri": "https://example.com"}]}
    [source] = (await read("gemini", candidate({"text": "é word"}, citationMetadata=recited))).sources
    assert (source.start, source.end, source.url) == (2, 6, "https://example.com")


@pytest.mark.parametrize(
    ("protocol", "answer"),
    [
        ("anthropic", {"content": [], "stop_reason": "refusal", "stop_details": {"explanation": "It is unsafe."}}),
        ("gemini", candidate(finish="SAFETY", finishMessage="It is unsafe.")),
    ],
)
async def test_the_reason_for_a_filter_is_a_notice(protocol, answer):
    async with Wire(document(answer)) as wire, Seam(wire.config(protocol)) as seam:
        finish = (await seam.complete("Hi", model="p/m")).finish
    assert finish.reason == "content_filter" and finish.notices[-1].endswith("It is unsafe.")


@pytest.mark.parametrize("protocol", ["openai-chat", "anthropic", "gemini", "bedrock"])
async def test_explain_shows_a_number_that_no_float_holds(provider, protocol):
    history = [Message.user("Hi"), Message.assistant(ToolCall("c1", "f", '{"n":1e999}')), Message.tool_result("c1", "")]
    async with Seam({"providers": {"p": provider.config(protocol)}}) as seam:
        [explanation] = await seam.explain(history, model="p/m")
    assert explanation.refusal is None and "1e999" in str(explanation.body)
