"""The scripted provider refuses a tool loop whose state is missing or foreign, as the vendors do."""

import json

import pytest

from seamreach.runtime import reasoning
from seamreach.testing import Call, Say
from seamreach.testing.protocols import PROTOCOLS
from tests.server.models.clients import CLIENTS, HI, OTHER_KEY, Chat, Messages, Responses, served

THOUGHT = "They want the weather, so I will look it up."
LOOKUP = Say("One moment.", thinking=THOUGHT, calls=[Call("weather", {"city": "Paris"})], pace_s=0.001)
MODEL = "via-anthropic/m"
FORGED = [prefix + rest for prefix in ("SRv1", "SRv2") for rest in ("", "AAAA", "A" * 80, " é")]


def was_signed(received):
    return "scripted-signature" in json.dumps(received.body)


@pytest.mark.parametrize("kind", CLIENTS)
async def test_a_client_that_knows_no_reasoning_finishes_its_loop_after_a_restart(tmp_path, provider, providers, kind):
    histories = {}
    async with served(tmp_path, providers) as gateway, kind(gateway.url) as client:
        for at, name in enumerate(providers):
            provider.play([Say(thinking=THOUGHT, calls=[Call("weather", {"city": "Paris"}, id=f"call{at}" * 4)])])
            answer = await client.ask(f"{name}/m", HI, tools=["weather"], stream=at % 2)
            histories[name] = [*HI, *answer.bare_echo, *client.results(answer)]
    provider.play(["Sunny."] * len(PROTOCOLS))
    async with served(tmp_path, providers) as gateway, kind(gateway.url) as client:
        for name, history in histories.items():
            assert (await client.ask(f"{name}/m", history, tools=["weather"])).text == "Sunny."
            assert provider.requests[-1].request.messages[1].replay_state


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("kind", [Responses, Messages])
async def test_signatures_outlast_the_store(gateway, provider, monkeypatch, kind, stream):
    monkeypatch.setattr(reasoning, "KEPT_S", -1)
    async with kind(gateway.url) as client:
        for model in (MODEL, "via-openai-responses/m", "via-bedrock/m"):
            provider.play([LOOKUP, "Sunny."])
            answer = await client.ask(model, HI, tools=["weather"], stream=stream)
            is_relayed = model == {Messages: MODEL, Responses: "via-openai-responses/m"}[kind]
            assert ("scripted-signature" in json.dumps(answer.echo)) == is_relayed
            await client.ask(model, [*HI, *answer.echo, *client.results(answer)], tools=["weather"])
            assert was_signed(provider.requests[-1])


@pytest.mark.parametrize("kind", CLIENTS)
async def test_another_agent_gets_none_of_the_state(gateway, provider, kind):
    provider.strict = False
    provider.play([LOOKUP, "Sunny."])
    async with kind(gateway.url) as owner, kind(gateway.url, OTHER_KEY) as other:
        answer = await owner.ask("via-bedrock/m", HI, tools=["weather"])
        await other.ask("via-bedrock/m", [*HI, *answer.echo, *other.results(answer)], tools=["weather"])
    sent = json.dumps(provider.requests[-1].body)
    assert "signature" not in sent
    assert THOUGHT not in sent


@pytest.mark.parametrize("signature", FORGED)
async def test_a_forged_token_is_dropped_with_a_notice(http, provider, signature):
    provider.play(["Fine."])
    content = [{"type": "thinking", "thinking": "Hm.", "signature": signature}, {"type": "text", "text": "Yes."}]
    body = {"model": MODEL, "messages": [*HI, {"role": "assistant", "content": content}, *HI]}
    response = await http.post("/v1/messages", json=body)
    assert "replay state from the client were dropped" in response.headers["x-seamreach-notices"]
    assert "signature" not in json.dumps(provider.requests[0].body)


async def test_a_counted_call_id_does_not_mix_conversations(gateway, provider):
    provider.play([Say(thinking=city, calls=[Call("weather", {}, id="call_0")]) for city in ("Oslo", "Rome")] + ["."])
    oslo, rome = ([{"role": "user", "content": city}] for city in ("Oslo?", "Rome?"))
    async with Chat(gateway.url) as client:
        answer = await client.ask(MODEL, oslo, tools=["weather"])
        await client.ask(MODEL, rome, tools=["weather"])
        await client.ask(MODEL, [*oslo, *answer.bare_echo, *client.results(answer)], tools=["weather"])
    assert provider.requests[-1].request.messages[1].thinking == "Oslo"


async def test_a_worker_that_saw_no_state_finds_what_another_has_just_kept(tmp_path, provider, providers):
    provider.play(["Hello.", LOOKUP, "Sunny."])
    async with served(tmp_path, providers) as one, served(tmp_path, providers) as two:
        async with Chat(one.url) as first, Chat(two.url) as second:
            await second.ask(MODEL, [*HI, {"role": "assistant", "content": "Hm."}, *HI])
            answer = await first.ask(MODEL, HI, tools=["weather"])
            await second.ask(MODEL, [*HI, *answer.bare_echo, *first.results(answer)], tools=["weather"])
        assert was_signed(provider.requests[-1])
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir() if file.is_file())
    assert not [text for text in (THOUGHT, "One moment.", HI[0]["content"]) if text.encode() in stored]
