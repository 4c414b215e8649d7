"""What a provider of one protocol says, as a client of another needs to hear it."""

import json

import pytest

from seamreach.testing import Call, Fail, Say
from tests.llm.responses import bodies as b
from tests.server.models.clients import CLIENTS, HI, SDK_ERRORS, Chat, Messages, Responses, served
from tests.support.wire import Wire, whole

PATHS = ["/v1/chat/completions", "/v1/responses", "/v1/messages"]
BODY = {"model": "via-gemini/m", "messages": HI, "input": HI}


@pytest.mark.parametrize("path", PATHS)
async def test_only_true_asks_for_a_stream_and_it_holds_no_raw_line_break(http, provider, path):
    provider.play(lambda request: b.TEXT)
    for stream in ({}, {"stream": False}, {"stream": None}):
        assert (await http.post(path, json=BODY | stream)).content_type == "application/json"
    text = await (await http.post(path, json=BODY | {"stream": True})).text()
    assert ("\\u2028" in text, text.splitlines()) == (True, text.split("\n")[:-1])


@pytest.mark.parametrize("kind", CLIENTS)
async def test_an_error_after_a_preamble_is_retried_unseen_and_one_after_a_call_is_not(tmp_path, kind):
    start, error = {"type": "message_start", "message": {}}, {"type": "error", "error": {"type": "overloaded_error"}}
    half_a_call = [b.call_start("anthropic"), b.arguments("anthropic", '{"a":')]
    bodies = [b.encode("anthropic", start, error), b.answer("anthropic"), b.encode("anthropic", *half_a_call, error)]
    async with Wire(*map(whole, bodies)) as wire:
        config = wire.config("anthropic", attempts=3)
        async with served(tmp_path, config.pop("providers"), **config) as gateway, kind(gateway.url) as client:
            assert (await client.ask("p/m", HI)).text == "hi"
            with pytest.raises(SDK_ERRORS):
                await client.ask("p/m", HI)
        assert len(wire.requests) == 3


@pytest.mark.parametrize(
    ("kind", "words"),
    [(Chat, "context_length_exceeded"), (Responses, "context_length_exceeded"), (Messages, "prompt is too long")],
)
async def test_an_overflow_is_in_the_words_that_the_client_looks_for(gateway, provider, kind, words):
    provider.play([Fail("context_overflow")])
    async with kind(gateway.url) as client:
        with pytest.raises(SDK_ERRORS) as caught:
            await client.ask("via-gemini/m", HI)
    assert (caught.value.status_code, words in str(caught.value.body), len(provider.requests)) == (400, True, 1)


async def test_a_wait_that_was_only_in_geminis_body_becomes_a_header(tmp_path):
    error = {"error": {"code": 429, "details": [{"retryDelay": "90.5s"}]}}
    async with Wire(whole(b.dumps([error]), 429)) as wire:
        config = wire.config("gemini", attempts=4)
        async with served(tmp_path, config.pop("providers"), **config) as gateway, Chat(gateway.url) as client:
            with pytest.raises(SDK_ERRORS) as caught:
                await client.ask("p/m", HI)
        assert (caught.value.response.headers["retry-after"], len(wire.requests)) == ("91", 1)


@pytest.mark.parametrize("protocol", ["anthropic", "gemini", "openai-chat"])
async def test_a_freeform_tool_serves_on_a_model_that_has_none(gateway, provider, protocol):
    patch = '*** Begin "Patch"\n'
    provider.play([Say(calls=[Call("apply_patch", {"input": patch})]), "Done."])
    fields = {"model": f"via-{protocol}/m", "tools": [{"type": "custom", "name": "apply_patch"}], "store": False}
    async with Responses(gateway.url) as client:
        async with client.sdk.responses.stream(input=HI, **fields) as events:
            [call] = (await events.get_final_response()).output
        assert (call.type, call.input) == ("custom_tool_call", patch)
        result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Applied."}
        await client.sdk.responses.create(input=[*HI, call.to_dict(), result], **fields)
    assert json.loads(provider.requests[1].request.messages[1].tool_calls[0].arguments) == {"input": patch}


async def test_a_cache_key_stays_the_same_across_protocols(tmp_path, provider):
    provider.play(lambda request: "Fine.")
    providers = {"p": provider.config() | {"vendor": "openai"}}
    async with served(tmp_path, providers) as gateway, Responses(gateway.url) as client:
        for key in "aab":
            await client.ask("p/m", HI, prompt_cache_key=key)
    first, again, other = (received.body["prompt_cache_key"] for received in provider.requests)
    assert first == again != other


async def test_a_fallback_that_refuses_a_clients_field_still_answers(tmp_path, provider):
    provider.play([Fail("quota"), Fail("invalid_request", "`parallel_tool_calls` is not supported"), "Fine."])
    sections = {"models": {"both": ["p/m", "q/m"]}, "recovery": {}}
    async with (
        served(tmp_path, dict.fromkeys("pq", provider.config()), **sections) as gateway,
        Chat(gateway.url) as sdk,
    ):
        assert (await sdk.ask("both", HI, tools=["weather"], parallel_tool_calls=False)).text == "Fine."
    assert ["parallel_tool_calls" in received.body for received in provider.requests] == [True, True, False]


async def test_a_call_cut_by_the_limit_is_an_incomplete_item_of_an_incomplete_response(gateway, provider):
    provider.play([Say("Let me see.", calls=[Call("f", '{"a":')], reason="length")])
    async with Responses(gateway.url) as client:
        events = await client.sdk.responses.create(model="via-anthropic/m", input=HI, stream=True)
        *_, last = [event async for event in events]
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert [item.status for item in last.response.output] == ["completed", "incomplete"]
