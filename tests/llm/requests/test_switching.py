import json
from itertools import product

import pytest

from seamreach import Message, Tool, from_json, to_json
from tests.llm.requests.wire import MODELS, WEATHER, check, signature, steps

BOUND = ["anthropic", "bedrock"]


async def loop(wire, protocol, turns, history=None, **fields):
    history = history or [Message.user("Weather?")]
    for _ in range(turns):
        reply, body = await wire.ask(protocol, history, **{"tools": [WEATHER], "reasoning": "high", **fields})
        check(protocol, body)
        history = [*history, reply.message, Message.tool_result(reply.tool_calls[0].id, "Sunny.")]
        history = from_json(to_json(history), list[Message])
    return history, reply, json.dumps(body)


@pytest.mark.parametrize(("first", "second"), list(product(MODELS, MODELS)))
async def test_a_stored_tool_loop_continues_on_any_protocol(wire, first, second):
    history, _, _ = await loop(wire, first, 2)
    history, reply, sent = await loop(wire, second, 1, history)
    assert sent.count("Sunny.") == 2
    if first == second:
        assert sent.count(signature(0)) == sent.count(signature(1)) == 1
        assert reply.finish.notices == []
    else:
        assert not any(private in sent for private in ("SIGNED", "Private thought", "rs_0", "fc_0"))
        assert f"reasoning and replay state from {first}/{MODELS[first]} were dropped" in reply.finish.notices

    _, _, sent = await loop(wire, first, 1, history)
    assert signature(0) in sent
    assert (signature(2) in sent) == (first == second)


@pytest.mark.parametrize("protocol", MODELS)
async def test_a_spoken_answer_returns_with_its_state(wire, protocol):
    reply, _ = await wire.ask(protocol, says="Hi.")
    _, body = await wire.ask(protocol, [Message.user("Hello."), reply.message, Message.user("More.")])
    check(protocol, body)
    assert signature(0) in json.dumps(body)


@pytest.mark.parametrize("protocol", MODELS)
async def test_state_goes_to_no_other_account(wire, protocol):
    history, _, _ = await loop(wire, protocol, 1)
    assert "SIGNED" not in (await loop(wire, protocol, 1, history, api_key="another"))[2]
    twin = {"seam": wire.open({"twin": {"protocol": protocol}}), "model": f"twin/{MODELS[protocol]}"}
    assert "SIGNED" not in (await loop(wire, protocol, 1, history, **twin))[2]


@pytest.mark.parametrize("protocol", BOUND)
async def test_bound_thinking_is_kept_while_its_prefix_is(wire, protocol):
    _, reply, sent = await loop(wire, protocol, 5, system="Be brief.")
    assert all(signature(turn) in sent for turn in range(4))
    assert reply.finish.notices == []


@pytest.mark.parametrize("protocol", BOUND)
@pytest.mark.parametrize("change", [{"system": "New."}, {"tools": [WEATHER, Tool("other")]}])
async def test_bound_thinking_is_dropped_once_system_or_tools_change(wire, protocol, change):
    history, _, _ = await loop(wire, protocol, 2)
    _, reply, sent = await loop(wire, protocol, 2, history, **change)
    assert [signature(turn) in sent for turn in range(3)] == [False, False, True]
    assert "thinking was dropped, because the conversation before it has changed" in reply.finish.notices


@pytest.mark.parametrize("protocol", BOUND)
async def test_an_edit_drops_only_the_thinking_after_it(wire, protocol):
    history, _, _ = await loop(wire, protocol, 3)
    history[2].content[0].content[0].text = "[redacted]"
    _, _, sent = await loop(wire, protocol, 1, history)
    assert [signature(turn) in sent for turn in range(3)] == [True, False, False]


async def test_a_tool_given_in_extra_is_part_of_the_prefix(wire):
    history, _, _ = await loop(wire, "anthropic", 1)
    extra = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    assert "SIGNED" not in (await loop(wire, "anthropic", 1, history, extra=extra))[2]


async def test_claude_is_bound_through_a_reseller_too(wire):
    via = {"seam": wire.open({"openrouter": {}}), "model": "openrouter/anthropic/claude-opus-5.6", "tools": [WEATHER]}
    reply, _ = await wire.ask("openai-chat", says="Hi.", **via)
    history = [Message.user("Hello."), reply.message, Message.user("More.")]
    assert "SIGNED" in json.dumps((await wire.ask("openai-chat", history, **via))[1])
    assert "SIGNED" not in json.dumps((await wire.ask("openai-chat", history, system="New.", **via))[1])


async def test_unbound_thinking_survives_a_new_system_prompt(wire):
    model = "anthropic/claude-sonnet-4-6"
    history, _, _ = await loop(wire, "anthropic", 1, model=model)
    assert signature(0) in (await loop(wire, "anthropic", 1, history, model=model, system="New."))[2]


@pytest.mark.parametrize("after", [[], [Message.user("And hurry.")]])
async def test_a_thinking_budget_is_off_for_a_loop_that_began_elsewhere(wire, after):
    history, _, _ = await loop(wire, "gemini", 1)
    _, reply, sent = await loop(wire, "anthropic", 1, history + after, model="anthropic/claude-haiku-4-5")
    assert "budget_tokens" not in sent
    assert "reasoning was turned off, because this turn began without it" in reply.finish.notices
    later = [*history, Message.assistant("Done."), Message.user("Again.")]
    assert "budget_tokens" in (await loop(wire, "anthropic", 1, later, model="anthropic/claude-haiku-4-5"))[2]


@pytest.mark.parametrize("protocol", [*BOUND, "openai-responses"])
async def test_a_turn_that_only_reasoned_is_not_replayed(wire, protocol):
    cut = (await wire.ask(protocol))[0].message
    del cut.content[1:], cut.replay_state.blocks[1:]
    reply, body = await wire.ask(protocol, [Message.user("Hello."), cut, Message.user("Go on.")])
    assert {role for role, _ in steps(body)} == {"user"}
    assert "led to no answer" in reply.finish.notices[0]


async def test_deepseek_gets_its_reasoning_field_on_foreign_turns(wire):
    history, _, _ = await loop(wire, "anthropic", 1)
    _, body = await wire.ask("openai-chat", history, seam=wire.open({"deepseek": {}}), model="deepseek/deepseek-flash")
    assert body["messages"][1].items() >= {"content": "", "reasoning_content": ""}.items()


async def test_gemini_gets_its_placeholder_on_foreign_calls_through_chat_completions_too(wire):
    history, _, _ = await loop(wire, "anthropic", 1)
    seam = wire.open({"google": {"protocol": "openai-chat"}})
    _, body = await wire.ask("openai-chat", history, seam=seam, model="google/gemini-4-neon")
    [call] = body["messages"][1]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


@pytest.mark.parametrize(("item_id", "sent"), [("fc_1", "fc_1"), ("fc-1", None), ("fc_" + "x" * 62, None)])
async def test_a_calls_item_id_returns_only_in_the_form_that_responses_takes(wire, item_id, sent):
    history, _, _ = await loop(wire, "openai-responses", 1)
    history[1].replay_state.blocks[1]["id"] = item_id
    assert (await wire.ask("openai-responses", history))[1]["input"][2].get("id") == sent
