"""Compaction against llama-server's own overflow error, in a window of 2,048 tokens."""

import pytest

from seamreach import Agent, Message, ModelError, Seam

pytestmark = pytest.mark.services

REPORT = "The warehouse shipped the order on time, and the customer paid the invoice in full. " * 6
HISTORY = [message for _ in range(22) for message in (Message.user(REPORT), Message.assistant("Noted."))]


@pytest.fixture
async def agent(llamacpp, tmp_path):
    async with Seam({"providers": {"local": {"vendor": "llamacpp", "base_url": f"{llamacpp}/v1"}}}) as seam:
        # The window is overstated, so that only the server's refusal can start a compaction.
        # `n_predict` keeps summaries short too: this model rambles until it is cut off.
        yield Agent(seam, model="local/smol", extra={"n_predict": 24}, sessions=tmp_path, context_window=100_000)


async def test_a_real_overflow_is_compacted_and_answered(agent):
    run = agent.stream("What is the capital of France?", messages=HISTORY, session="s")
    refusal, *rest, last, done = [event async for event in run if event.type in ("finish", "compacted", "done")]

    assert (refusal.failure.kind, refusal.failure.status) == ("context_overflow", 400)
    assert (rest[0].type, rest[0].method, rest[0].cause) == ("compacted", "summary", "overflow")
    assert last.reason in ("stop", "length")
    assert done.messages[-1].role == "assistant"
    assert (await agent.history("s"))[: len(HISTORY)] == HISTORY


async def test_a_message_that_alone_overflows_is_a_clear_error(agent):
    with pytest.raises(ModelError, match="Shorten them"):
        await agent.run(REPORT * 30)
