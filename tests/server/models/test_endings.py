"""How an answer ended, and what a call that was left early is charged."""

import pytest

from seamreach import Seam
from seamreach.runtime.gateway import Gateway
from tests.llm.responses.bodies import encode, text
from tests.server.models.clients import HI, Messages, served
from tests.support.wire import STALL, Wire, head, piece, whole

PRICE = {"input": 1000, "output": 1000, "cache_read": 10}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("reason", "sequence"), [("stop_sequence", "END"), ("model_context_window_exceeded", None), ("end_turn", None)]
)
async def test_a_messages_client_gets_claudes_own_reason(tmp_path, reason, sequence, stream):
    ending = {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": sequence}}
    async with (
        Wire(whole(encode("anthropic", text("anthropic", "a"), ending, {"type": "message_stop"}))) as wire,
        served(tmp_path, wire.config("anthropic")["providers"]) as gateway,
        Messages(gateway.url) as client,
    ):
        message = await client.message("p/m", HI, stream=stream, stop_sequences=["END"])
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)


async def test_a_stop_sequence_that_the_gateway_watched_for_is_named(gateway, provider):
    provider.play(["One. END Two. STOP"])
    async with Messages(gateway.url) as client:
        message = await client.message("via-openai-responses/m", HI, stop_sequences=["STOP", "END"])
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == ("One. ", "stop_sequence", "END")


async def test_an_aborted_call_is_charged_for_a_cached_prompt_as_cached(tmp_path):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 1000, "output_tokens": 1}
    body = encode("anthropic", {"type": "message_start", "message": {"usage": usage}}, text("anthropic", "word" * 20))
    async with Wire([head(), piece(body), STALL]) as wire:
        config = wire.config("anthropic", dialect={"price": PRICE}) | {"agents": {"analyst": {"models": ["*"]}}}
        async with Seam(config, agent="analyst", data=tmp_path) as seam:
            async for chunk in seam.stream("word" * 1010, model="p/m", trace_id="t-1"):
                if chunk.type == "block_delta":
                    break
    async with Gateway({}, data=tmp_path) as gateway:
        [record] = await gateway.records("t-1")
    use = record.model
    assert (use.input_tokens, use.cache_read_tokens, use.output_tokens, use.estimated) == (1010, 1000, 20, True)
    assert use.cost_usd == pytest.approx(0.01 + 0.01 + 0.02)
