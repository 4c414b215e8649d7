import json
import random
import sys

import pytest

from seamreach import Image, Message, Opaque, Text, Thinking, ToolCall, ToolResult, to_json
from seamreach.llm.messages import ReplayState
from tests.llm.requests.routes import prepared
from tests.llm.requests.wire import MODELS, WEATHER, check, check_order, steps, turns

IDS = ["a", "b", "", "call_1", "x" * 90, "functions.weather:0", "调用", "fc_1|call 2", "123456789"]
ARGUMENTS = ["", " ", "{}", '{"a": 1}', "[1]", '{"a":', "null"]


def messy(rng, length):
    def block():
        text = Text(rng.choice(["", " \n", "Some words.", "更多"]))
        call = ToolCall(rng.choice(IDS), rng.choice(["weather", "a.b", ""]), rng.choice(ARGUMENTS))
        image = Image.from_bytes(b"png", "image/png")
        result = ToolResult(rng.choice(IDS), rng.choice([[], [text], [text, image]]), rng.random() < 0.2)
        return rng.choice([text, text, call, call, result, result, image, Thinking("Hm."), Opaque({"secret": 1})])

    def message():
        role = rng.choice(["user", "assistant", "assistant", "tool", "tool", "system"])
        if role == "system":
            return Message.system(rng.choice(["", "Be brief."]))
        state = ReplayState("else/where@1", turn={"secret": 1}) if rng.random() < 0.3 else None
        return Message(role, [block() for _ in range(rng.randrange(4))], state)

    return [*(message() for _ in range(length)), Message.user("Go on.")]


@pytest.mark.parametrize("protocol", MODELS)
async def test_any_history_is_repaired_on_a_copy_and_stays_a_prefix(wire, protocol):
    for seed in range(100):
        rng = random.Random(seed)
        history = messy(rng, rng.randrange(14))
        stored = to_json(history)
        _, body = await wire.ask(protocol, history, tools=[WEATHER] if seed % 2 else [])
        (check if seed < 15 else check_order)(protocol, body)
        assert to_json(history) == stored
        assert "secret" not in json.dumps(body)

        call = ToolCall(rng.choice(IDS), "weather", "{}")
        _, later = await wire.ask(protocol, [*history, Message.assistant(call), Message.tool_result(call.id, "Sunny.")])
        assert json.dumps(steps(later)[: len(steps(body))]) == json.dumps(steps(body))
        assert json.dumps(turns(later)[: len(turns(body)) - 1]) == json.dumps(turns(body)[:-1])


async def test_mistral_gets_its_own_kind_of_id_and_order(wire):
    seam = wire.open({"mistral": {}})
    for seed in range(50):
        _, body = await wire.ask("openai-chat", messy(random.Random(seed), 12), seam=seam, model="mistral/m")
        check_order("openai-chat", body, ids="[A-Za-z0-9]{9}")
        assert "tool user" not in " ".join(turn["role"] for turn in body["messages"])


async def test_each_repair_has_a_notice(wire):
    history = [
        Message.user(" "),
        Message.user("Go."),
        Message.assistant(ToolCall("late", "weather", "{}"), ToolCall("never!", "weather", "[]")),
        Message.user("Well?"),
        Message.tool_result("late", "Sunny."),
        Message.tool_result("late", "Twice."),
    ]
    reply, body = await wire.ask("openai-chat", history)
    assert [turn["content"] for turn in body["messages"][2::2]] == ["Sunny.", "Well?"]
    assert reply.finish.notices == [
        "an empty message was dropped",
        "tool call ids were rewritten",
        "tool arguments that are not a JSON object were sent inside one",
        "a late tool result was moved up to its call",
        "a tool result that answers no call was dropped",
        "a tool call that had no result was given an error result",
    ]


@pytest.mark.parametrize("protocol", MODELS)
def test_the_work_grows_in_step_with_the_history(protocol):
    def lines_run(length):
        history, lines = messy(random.Random(1), length), 0

        def trace(*_):
            nonlocal lines
            lines += 1
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            prepared(f"p/{MODELS[protocol]}", {"p": {"protocol": protocol, "base_url": "http://127.0.0.1:9"}}, history)
        finally:
            sys.settrace(before)
        return lines

    lines_run(1)
    fixed = lines_run(1)
    assert lines_run(3000) - fixed < 12 * (lines_run(300) - fixed)
