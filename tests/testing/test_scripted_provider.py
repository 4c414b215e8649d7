"""The vendors' own SDKs read what the scripted provider writes."""

import json
from typing import get_args

import anthropic
import openai
import pytest

from seamreach import SeamreachError, Usage
from seamreach.llm.chunks import FailureKind
from seamreach.testing import Call, Fail, Say, ScriptedProvider
from tests.support.tls import TRUSTS_NOBODY

HI = [{"role": "user", "content": "hi"}]
AWKWARD = 'Line\u2028two\u2029three\x85 你好 "quoted"\n\n  🙂'
FULL = Say(
    AWKWARD,
    thinking="Two look-ups are needed.",
    calls=[Call("weather", {"city": "Paris"}), Call("clock")],
    usage=Usage(100, 20, cache_read_tokens=60, cache_write_tokens=10, reasoning_tokens=5),
)
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["stream", "whole"])


def strictly(vendor):
    http = vendor.DefaultAsyncHttpxClient(verify=TRUSTS_NOBODY)
    return {"api_key": "dummy", "http_client": http, "max_retries": 0, "_strict_response_validation": True}


async def ask_openai(provider, stream=True):
    async with openai.AsyncOpenAI(base_url=provider.config()["base_url"], **strictly(openai)) as sdk:
        if not stream:
            return await sdk.chat.completions.create(model="m", messages=HI)
        async with sdk.chat.completions.stream(
            model="m", messages=HI, stream_options={"include_usage": True}
        ) as events:
            await events.until_done()
            return events.current_completion_snapshot


async def ask_anthropic(provider, stream=True):
    async with anthropic.AsyncAnthropic(
        base_url=provider.config("anthropic")["base_url"], **strictly(anthropic)
    ) as sdk:
        if not stream:
            return await sdk.messages.create(model="m", messages=HI, max_tokens=9)
        async with sdk.messages.stream(model="m", messages=HI, max_tokens=9) as events:
            return await events.get_final_message()


both_sdks = pytest.mark.parametrize(("ask", "sdk"), [(ask_openai, openai), (ask_anthropic, anthropic)])


@both_ways
async def test_the_openai_sdk_reads_a_full_answer(stream):
    async with ScriptedProvider([FULL]) as provider:
        answer = await ask_openai(provider, stream)
    message, usage = answer.choices[0].message, answer.usage
    assert (message.content, message.reasoning_content) == (AWKWARD, FULL.thinking)
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
    assert calls == [("weather", {"city": "Paris"}), ("clock", {})]
    assert len({call.id for call in message.tool_calls}) == 2
    assert answer.choices[0].finish_reason == "tool_calls"
    assert (usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details.cached_tokens) == (100, 20, 60)


@both_ways
async def test_the_anthropic_sdk_reads_a_full_answer(stream):
    async with ScriptedProvider([FULL]) as provider:
        answer = await ask_anthropic(provider, stream)
    thinking, text, *calls = answer.content
    assert (thinking.thinking, thinking.signature, text.text) == (FULL.thinking, "scripted-signature-1", AWKWARD)
    assert [(call.name, call.input) for call in calls] == [("weather", {"city": "Paris"}), ("clock", {})]
    assert answer.stop_reason == "tool_use"
    assert (answer.usage.input_tokens, answer.usage.output_tokens, answer.usage.cache_read_input_tokens) == (30, 20, 60)


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("stop", ("stop", "end_turn")),
        ("length", ("length", "max_tokens")),
        ("content_filter", ("content_filter", "refusal")),
        ("pause", ("length", "pause_turn")),
    ],
)
async def test_each_finish_reason_has_its_word(reason, words):
    async with ScriptedProvider(lambda _: Say("Hm", reason=reason)) as provider:
        chat, message = await ask_openai(provider), await ask_anthropic(provider)
    assert (chat.choices[0].finish_reason, message.stop_reason) == words


@both_sdks
@both_ways
@pytest.mark.parametrize(
    "turn", [Fail("server", after="So far"), Say("So far", reason="abort")], ids=["error", "abort"]
)
async def test_an_unfinished_answer_is_an_error(ask, sdk, stream, turn):
    async with ScriptedProvider([turn]) as provider:
        with pytest.raises(sdk.APIError, match=r"script says|unfinished"):
            await ask(provider, stream)


@both_sdks
async def test_a_rate_limit_says_how_long_to_wait(ask, sdk):
    async with ScriptedProvider([Fail("rate_limit", "slow down", retry_after_ms=1200)]) as provider:
        with pytest.raises(sdk.RateLimitError, match="slow down") as caught:
            await ask(provider)
    headers = caught.value.response.headers
    assert (headers["retry-after"], headers["retry-after-ms"]) == ("2", "1200")


@both_sdks
async def test_every_failure_kind_is_an_http_error_but_network_hangs_up(ask, sdk):
    async with ScriptedProvider(Fail(kind) for kind in get_args(FailureKind)) as provider:
        for kind in get_args(FailureKind):
            with pytest.raises(sdk.APIConnectionError if kind == "network" else sdk.APIStatusError):
                await ask(provider)


async def test_requests_are_recorded_and_a_script_that_runs_out_says_so():
    async with ScriptedProvider(["One"]) as provider:
        await ask_openai(provider)
        with pytest.raises(anthropic.BadRequestError, match="run out of turns"):
            await ask_anthropic(provider)
    first, second = provider.requests
    assert (first.protocol, first.body["messages"], first.headers["authorization"]) == (
        "openai-chat",
        HI,
        "Bearer dummy",
    )
    assert (second.protocol, second.request.messages[0].text, second.request.max_tokens) == ("anthropic", "hi", 9)


async def test_a_script_may_be_an_async_function():
    async def echo(request):
        return request.messages[-1].text.upper()

    async with ScriptedProvider(echo) as provider:
        assert (await ask_anthropic(provider)).content[0].text == "HI"


async def test_an_exception_in_the_script_reaches_the_test():
    with pytest.raises(IndexError):
        async with ScriptedProvider(lambda request: request.tools[0].name) as provider:
            await ask_openai(provider)


def test_a_mistyped_word_is_refused_where_it_is_written():
    with pytest.raises(SeamreachError, match='Did you mean "rate_limit"'):
        Fail("ratelimit")
    with pytest.raises(SeamreachError, match='Did you mean "anthropic"'):
        ScriptedProvider([]).config("antropic")
