"""The vendors' SDKs run a tool loop on each protocol, and are refused where they break its rules."""

import json

import anthropic
import botocore.session
import openai
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from google import genai

from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart, Finish
from seamreach.llm.messages import ToolCall
from seamreach.llm.wire.openai_responses.outgoing import ResponsesEncoder
from seamreach.testing import Call, Fail, Say, ScriptedProvider

TEXT = 'Line\u2028two 你好 "quoted"'
STEP = Say(TEXT, thinking="Look it up.", calls=[Call("weather", {"city": "Paris"})])
HI = {"role": "user", "content": "hi"}
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["stream", "whole"])


@pytest.fixture
def provider():
    with ScriptedProvider([STEP, "Sunny."]) as provider:
        yield provider


@pytest.fixture
def sdk(provider):
    url = provider.config("openai-responses")["base_url"]
    with openai.OpenAI(base_url=url, api_key="dummy", max_retries=0, _strict_response_validation=True) as sdk:
        yield sdk


@both_ways
def test_a_responses_tool_loop(provider, sdk, stream):
    def ask(*items):
        if not stream:
            return sdk.responses.create(model="m", input=[HI, *items], store=False)
        with sdk.responses.stream(model="m", input=[HI, *items], store=False) as events:
            return events.get_final_response()

    answer = ask()
    reasoning, message, call = [item.to_dict() for item in answer.output]
    assert (answer.output_text, reasoning["summary"][0]["text"]) == (TEXT, STEP.thinking)
    assert (call["name"], json.loads(call["arguments"])) == ("weather", {"city": "Paris"})
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Sunny"}
    for items, words in (
        ((message, call, result), "without its required 'reasoning' item"),
        ((reasoning | {"encrypted_content": "other"}, message, call, result), "could not be verified"),
        ((reasoning, message, call), "No tool output found"),
        ((result,), "No tool call found"),
    ):
        with pytest.raises(openai.BadRequestError, match=words):
            ask(*items)
    assert ask(reasoning, message, call, result).output_text == "Sunny."


def test_responses_events_are_numbered_and_each_item_opens_and_closes(provider, sdk):
    provider.play([Say(TEXT, thinking="Hm.", calls=[Call("f"), Call("g", '{"cut')], reason="length")])
    events = list(sdk.responses.create(model="m", input="hi", stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    live, closed = None, []
    for event in events[2:-1]:
        if event.type == "response.output_item.added":
            assert live is None
            live = event.item.id
        elif event.type == "response.output_item.done":
            assert event.item.id == live
            live, closed = None, [*closed, event.item]
        else:
            assert (event.item_id, event.output_index) == (live, len(closed))
    final = events[-1].response
    assert (events[-1].type, final.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert (final.id, final.output) == (events[0].response.id, closed)
    assert [item.status for item in closed[1:]] == ["completed", "completed", "incomplete"]


def test_freeform_and_namespaced_tools_are_functions_inside(provider, sdk):
    provider.play([Say(calls=[Call("patch", {"input": "+ a\n"}), Call("crm__find")]), "Done."])
    namespace = {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]}
    tools = [{"type": "custom", "name": "patch"}, namespace, {"type": "web_search"}]
    patch, find = list(sdk.responses.create(model="m", input="hi", tools=tools, stream=True))[-1].response.output
    assert (patch.type, patch.input, find.namespace, find.name) == ("custom_tool_call", "+ a\n", "crm", "find")
    results = [{"type": f"{call.type}_output", "call_id": call.call_id, "output": "ok"} for call in (patch, find)]
    sdk.responses.create(model="m", input=[HI, patch, find, *results], tools=tools)
    request = provider.requests[1].request
    assert [tool.name for tool in request.tools] == ["patch", "crm__find"]
    calls = [(call.name, call.arguments) for call in request.messages[1].tool_calls]
    assert calls == [("patch", '{"input":"+ a\\n"}'), ("crm__find", "{}")]
    assert request.extra == {"openai-responses": {"tools": [{"type": "web_search"}]}}


def test_responses_refuses_stored_state_and_fails_loudly(provider, sdk):
    with pytest.raises(openai.BadRequestError, match="previous_response_id: nothing is stored"):
        sdk.responses.create(model="m", input="hi", previous_response_id="resp_1")
    with pytest.raises(openai.BadRequestError, match="item_reference: nothing is stored"):
        sdk.responses.create(model="m", input=[HI, {"type": "item_reference", "id": "msg_1"}])
    provider.play([Fail("server", "it broke", after="So far")])
    with pytest.raises(openai.APIError, match="it broke"):
        list(sdk.responses.create(model="m", input="hi", stream=True))


def test_chat_completions_wants_its_thinking_back_unless_switched_off(provider, sdk):
    message = sdk.chat.completions.create(model="m", messages=[HI]).choices[0].message.to_dict()
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Sunny"}
    bare = [HI, {"role": "assistant", "tool_calls": message["tool_calls"]}, result]
    with pytest.raises(openai.BadRequestError, match="Missing `reasoning_content`"):
        sdk.chat.completions.create(model="m", messages=bare)
    provider.strict = False
    assert sdk.chat.completions.create(model="m", messages=bare).choices[0].message.content == "Sunny."


@both_ways
def test_a_gemini_tool_loop(provider, stream):
    options = {"base_url": provider.config("gemini")["base_url"], "retry_options": {"attempts": 1}}
    with genai.Client(api_key="dummy", vertexai=False, http_options=options) as client:

        def ask(*contents):
            asked = {"model": "m", "contents": [{"role": "user", "parts": [{"text": "hi"}]}, *contents]}
            models = client.models
            answers = models.generate_content_stream(**asked) if stream else [models.generate_content(**asked)]
            return [part for answer in answers for part in answer.candidates[0].content.parts]

        parts = ask()
        assert "".join(part.text or "" for part in parts if not part.thought) == TEXT
        [call] = [part for part in parts if part.function_call]
        assert (call.function_call.args, call.thought_signature) == ({"city": "Paris"}, b"scripted-signature-1")
        result = {"role": "user", "parts": [{"function_response": {"name": "weather", "response": {"output": "Sun"}}}]}
        for signature, words in ((None, "missing a thought_signature"), (b"other", "Corrupted thought signature")):
            with pytest.raises(genai.errors.ClientError, match=words):
                ask({"role": "model", "parts": [call.model_copy(update={"thought_signature": signature})]}, result)
        with pytest.raises(genai.errors.ClientError, match="number of function response parts"):
            ask({"role": "model", "parts": parts})
        assert ask({"role": "model", "parts": parts}, result)[0].text == "Sunny."


def test_a_converse_tool_loop(provider):
    client = botocore.session.get_session().create_client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=provider.config("bedrock")["base_url"],
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
        config=Config(retries={"total_max_attempts": 1}, defaults_mode="legacy"),
    )

    def ask(*messages, how=client.converse_stream):
        return how(modelId="us.maker.m-v1:0", messages=[{"role": "user", "content": [{"text": "hi"}]}, *messages])

    provider.play([STEP, STEP, Fail("rate_limit", after="So"), Fail("quota")])
    said = ask(how=client.converse)["output"]["message"]
    thinking, text, call = said["content"]
    assert (text["text"], call["toolUse"]["input"]) == (TEXT, {"city": "Paris"})
    result = {"role": "user", "content": [{"toolResult": {"toolUseId": "call_1_1", "content": [{"text": "Sun"}]}}]}
    signed = thinking["reasoningContent"]["reasoningText"]
    changed = [{"reasoningContent": {"reasoningText": signed | {key: "other"}}} for key in ("text", "signature")]
    for content, words in (([call], "Expected `thinking`"), *(([c, call], "Invalid `signature`") for c in changed)):
        with pytest.raises(client.exceptions.ValidationException, match=words):
            ask({"role": "assistant", "content": content}, result)
    events = list(ask(said, result)["stream"])
    deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
    assert "".join(delta.get("text", "") for delta in deltas) == TEXT
    assert events[-2] == {"messageStop": {"stopReason": "tool_use"}}
    with pytest.raises(ClientError, match="throttlingException"):
        list(ask()["stream"])
    with pytest.raises(ClientError, match="ServiceQuotaExceededException"):
        ask()
    assert provider.requests[0].request.model == "us.maker.m-v1:0"
    client.close()


def test_a_messages_tool_loop(provider):
    with anthropic.Anthropic(base_url=provider.url, api_key="dummy", max_retries=0) as sdk:
        thinking, _, call = [b.to_dict() for b in sdk.messages.create(model="m", messages=[HI], max_tokens=9).content]
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Sunny"}

        def ask(said, reply=result, model="m"):
            messages = [HI, {"role": "assistant", "content": said}, {"role": "user", "content": [reply]}]
            return sdk.messages.create(model=model, messages=messages, max_tokens=9)

        with pytest.raises(anthropic.BadRequestError, match="Expected `thinking`"):
            ask([call])
        with pytest.raises(anthropic.BadRequestError, match="Invalid `signature`"):
            ask([thinking, call], model="other")
        with pytest.raises(anthropic.BadRequestError, match="without `tool_result`"):
            ask([thinking, call], {"type": "text", "text": "Never mind."})
        assert ask([thinking, call]).content[0].text == "Sunny."


def test_interleaved_calls_become_one_responses_item_at_a_time():
    calls = [ToolCall(f"call_{index}", "f", "{}") for index in range(3)]
    chunks = [BlockStart(index, "tool_call", call.id, "f") for index, call in enumerate(calls)]
    chunks += [BlockDelta(index, brace) for brace in "{}" for index in range(3)]
    chunks += [*(BlockEnd(index, calls[index]) for index in (1, 0, 2)), Finish("tool_calls")]
    encoder = ResponsesEncoder(model="m")
    lines = b"".join(encoder.feed([chunk]) for chunk in chunks).splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: ")][2:-1]
    steps = ["added", "delta", "delta", "done", "done"]
    seen = [(event["output_index"], event["type"].rpartition(".")[2]) for event in events]
    assert seen == [(index, step) for index in range(3) for step in steps]
