"""The two directions of each protocol agree: what a script says is what the seam reports."""

import re
from pathlib import Path

import pytest

from seamreach import ChatRequest, Message, Seam, Usage
from seamreach.testing import Call, Fail, Say, ScriptedProvider

both_protocols = pytest.mark.parametrize("protocol", ["openai-chat", "anthropic"])


def seam_for(provider, protocol):
    return Seam({"providers": {"fake": provider.config(protocol)}, "recovery": {"attempts": 1}})


async def finish_of(turn, protocol):
    async with ScriptedProvider([turn]) as provider, seam_for(provider, protocol) as seam:
        stream = seam.stream("hi", model="fake/any")
        chunks = [chunk async for chunk in stream]
        return stream.reply.text, chunks[-1]


@both_protocols
async def test_an_answer_arrives_whole(protocol):
    usage = Usage(100, 20, cache_read_tokens=60, cache_write_tokens=10, reasoning_tokens=5)
    turn = Say("Let me see.", thinking="Hm.", calls=[Call("f", '{"broken'), Call("g")], usage=usage)
    async with ScriptedProvider([turn]) as provider, seam_for(provider, protocol) as seam:
        reply = await seam.complete("hi", model="fake/any")
    assert (reply.message.thinking, reply.text, reply.usage) == ("Hm.", "Let me see.", usage)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("f", '{"broken'), ("g", "{}")]


async def test_a_signature_comes_back_on_the_next_turn():
    script = [Say("Yes.", thinking="Hm."), "Fine."]
    async with ScriptedProvider(script) as provider, seam_for(provider, "anthropic") as seam:
        first = await seam.complete("hi", model="fake/any")
        await seam.complete(ChatRequest([Message.user("hi"), first.message, Message.user("And?")], model="fake/any"))
    assert provider.requests[1].request.messages[1].replay_state.blocks[0] == {"signature": "scripted-signature-1"}


@both_protocols
@pytest.mark.parametrize("after", ["", "So far"], ids=["at-once", "mid-stream"])
@pytest.mark.parametrize(
    "kind",
    ["auth", "quota", "rate_limit", "overloaded", "server", "network", "timeout", "context_overflow", "content_filter",
     "invalid_request", "not_found"],
)  # fmt: skip
async def test_a_failure_keeps_its_kind(protocol, kind, after):
    text, finish = await finish_of(Fail(kind, after=after), protocol)
    assert (text, finish.reason, finish.failure.kind) == (after, "error", kind)


async def test_the_example_in_the_docs_runs():
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    await names["test_the_agent_looks_up_the_weather"]()
