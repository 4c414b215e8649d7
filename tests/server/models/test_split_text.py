"""Codex and the OpenAI Agents SDK take the last text block for the answer, so one text must stay one block."""

import json

import pytest

from seamreach.testing import Say
from tests.server.models.clients import HI, Messages, Responses, served
from tests.support.downstream import Answer, downstream


def texts(answer):
    """Of each text block that the client holds."""
    items = [item for item in answer.echo if "role" in item]
    return [block["text"] for item in items for block in item["content"] if "text" in block]


def events(*payloads):
    body = "".join(f"data: {json.dumps(payload)}\n\n" for payload in payloads)
    return Answer(body.encode(), headers={"content-type": "text/event-stream"})


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("kind", [Responses, Messages])
async def test_a_signature_on_an_empty_part_makes_no_block_and_still_returns(gateway, provider, kind, stream):
    provider.play([Say("It is sunny.", thinking="I know this."), "Yes."])
    async with kind(gateway.url) as client:
        answer = await client.ask("via-gemini/m", HI, stream=stream)
        await client.ask("via-gemini/m", [*HI, *answer.echo, *HI])
    assert texts(answer) == ["It is sunny."]
    assert "thoughtSignature" in json.dumps(provider.requests[-1].body)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("kind", [Responses, Messages])
async def test_the_parts_of_one_text_are_joined_and_separate_messages_are_not(tmp_path, kind, stream):
    parts = [{"text": "It is "}, {"text": "sunny.", "thoughtSignature": "c2ln"}]
    messages = [
        {"type": "message", "id": f"msg_{at}", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        for at, text in enumerate(["Looking.", "Sunny."])
    ]
    async with downstream() as vendor:
        vendor.script(
            events({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}),
            events({"type": "response.completed", "response": {"status": "completed", "output": messages}}),
        )
        providers = {
            f"via-{protocol}": {"protocol": protocol, "base_url": vendor.url, "api_key": "none"}
            for protocol in ("gemini", "openai-responses")
        }
        async with served(tmp_path, providers) as gateway, kind(gateway.url) as client:
            answers = [await client.ask(f"{name}/m", HI, stream=stream) for name in providers]
    assert [texts(answer) for answer in answers] == [["It is sunny."], ["Looking.", "Sunny."]]


async def test_a_model_of_another_protocol_learns_which_tool_a_search_found(gateway, provider):
    provider.play(["Found."] * 2)
    found = {"type": "tool_reference", "tool_name": "weather"}
    history = [
        *HI,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "search", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [found]}]},
    ]
    async with Messages(gateway.url) as client:
        for model in ("via-openai-chat/m", "via-anthropic/m"):
            await client.ask(model, history, tools=["search", "weather"])
    other, same = (received.body["messages"][-1]["content"] for received in provider.requests)
    assert (other, same[0]["content"]) == ("[The tool weather can now be called.]", [found])
