import json

import pytest

from seamreach import Message
from tests.llm.requests.routes import prepared
from tests.llm.requests.wire import WEATHER

# id, thinking, how it is stopped, forced tools, temperature, bound to its prefix, output limit
CLAUDE = """
claude-3-haiku      -        unsent        without_reasoning without_reasoning no  4096
claude-3-5-sonnet   -        unsent        without_reasoning without_reasoning no  8192
claude-3-7-sonnet   enabled  unsent        without_reasoning without_reasoning no  64000
claude-opus-4       enabled  unsent        without_reasoning without_reasoning no  32000
claude-sonnet-4     enabled  unsent        without_reasoning without_reasoning no  64000
claude-sonnet-4-0   enabled  unsent        without_reasoning without_reasoning no  64000
claude-opus-4-1     enabled  unsent        without_reasoning without_reasoning no  32000
claude-haiku-4-5    enabled  unsent        without_reasoning without_reasoning no  64000
claude-sonnet-4-6   adaptive unsent        always            without_reasoning no  128000
claude-opus-4-7     adaptive unsent        always            never             no  128000
claude-opus-4-8     adaptive unsent        always            never             no  128000
claude-opus-5       adaptive disabled      always            never             no  128000
claude-sonnet-5     adaptive disabled      always            never             no  128000
claude-fable-5      adaptive -             always            never             no  128000
claude-fable-5-1    adaptive -             never             never             yes 128000
claude-mythos-5-1   adaptive -             never             never             no  128000
claude-mythos-5-2   adaptive -             never             never             yes 128000
claude-haiku-5-5    adaptive disabled      always            never             yes 128000
claude-sonnet-5-5   adaptive between_tools never             never             yes 128000
claude-opus-5-5     adaptive -             never             never             yes 128000
claude-sonnet-5-6   adaptive -             never             never             yes 128000
claude-opus-6-5     adaptive -             never             never             yes 128000
"""
FORMS = [
    "anthropic/{}",
    "anthropic/{}-20270105",
    "anthropic/{}-latest",
    "vertex/{}@20260514",
    "bedrock/anthropic.{}",
    "bedrock/global.anthropic.{}-v1",
    "bedrock/arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.{}-20251001-v1:0",
]


def thinking(fields):
    if not fields:
        return "-" if fields is None else "unsent"
    return fields.get("additionalModelRequestFields", fields)["thinking"]["type"]


@pytest.mark.parametrize("row", CLAUDE.strip().splitlines(), ids=lambda row: row.split()[0])
def test_every_form_of_a_claude_id_has_the_same_rules(row):
    model, *expected = row.split()
    for form in FORMS:
        d = prepared(form.format(model), {"vertex": {"project": "p"}})[1].dialect
        bound = "yes" if d.thinking_bound_to_prefix else "no"
        found = [thinking(d.reasoning_on), thinking(d.reasoning_off), d.forced_tools, d.temperature, bound]
        assert [*found, str(d.max_output_tokens)] == expected, form


CHAT = {"chat": {"vendor": "openai", "protocol": "openai-chat"}}
LEVEL = {"includeThoughts": True, "thinkingLevel": "low"}


@pytest.mark.parametrize(
    ("model", "fields", "expected"),
    [
        ("chat/gpt-4o", {"max_tokens": 9, "stop": "x"}, {"max_completion_tokens": 9, "stop": ["x"]}),
        ("chat/gpt-5-mini", {"stop": "x", "temperature": 0}, {"stop": None, "temperature": None}),
        ("chat/gpt-5.4-mini", {"tools": [WEATHER], "reasoning": "high"}, {"reasoning_effort": "none"}),
        ("chat/gpt-5.5", {"tools": [WEATHER]}, {"reasoning_effort": None}),
        ("chat/gpt-5.6-sol", {"tools": [WEATHER]}, {"reasoning_effort": "none"}),
        ("chat/gpt-6-luna", {"reasoning": "max"}, {"reasoning_effort": "xhigh"}),
        ("openai/gpt-6-luna", {"reasoning": "max"}, {"reasoning": {"effort": "max", "summary": "auto"}}),
        ("openai/gpt-6-luna", {"max_tokens": 1}, {"max_output_tokens": 16, "store": False}),
        ("openai/openai.gpt-5.6-luna", {"temperature": 0}, {"temperature": None}),
        ("openai/ft:gpt-4.1:acme::1", {"reasoning": "low"}, {"reasoning": None, "include": None}),
        ("google/gemini-4-neon", {"reasoning": "none"}, {"generationConfig": {"thinkingConfig": LEVEL}}),
        ("anthropic/claude-haiku-4-5", {"stop": ["\n", "END"]}, {"stop_sequences": ["END"]}),
        ("deepseek/m", {"tools": [WEATHER], "tool_choice": "required"}, {"thinking": {"type": "disabled"}}),
        ("deepseek/m", {"output": list[int]}, {"response_format": {"type": "json_object"}}),
        ("qwen/qwen3.7-max", {"tools": [WEATHER], "tool_choice": "weather"}, {"enable_thinking": False}),
        ("moonshot/kimi-k3", {"reasoning": "none", "temperature": 0}, {"reasoning_effort": "low", "temperature": None}),
        ("ollama/qwen3", {"tools": [WEATHER], "output": list[int]}, {"response_format": None}),
        ("anthropic/claude-opus-4-7", {"extra": {"top_p": 0.9, "top_k": 5}}, {"top_p": None, "top_k": None}),
        ("anthropic/claude-sonnet-4-6", {"extra": {"top_p": 0.9}}, {"top_p": 0.9}),
        ("openai/gpt-6-luna", {"extra": {"top_p": 0.9}}, {"top_p": None}),
        ("openai/gpt-6-luna", {"extra": {"top_p": 0.9}, "reasoning": "none"}, {"top_p": 0.9}),
        ("xai/grok-4.7", {}, {"reasoning_effort": None}),
    ],
)
def test_a_model_gets_only_what_it_takes(model, fields, expected):
    body = json.loads(prepared(model, CHAT, **fields)[0].body)
    assert {key: body.get(key) for key in expected} == expected
    assert None not in body.values()


@pytest.mark.parametrize(
    ("model", "role"),
    [("opus-4-7", "user"), ("opus-4-8", "system"), ("opus-6", "system"), ("sonnet-5", "user"), ("fable-5", "system")],
)
def test_a_later_system_message_stays_one_only_where_claude_heeds_it(model, role):
    history = [Message.user("a"), Message.assistant("b"), Message.system("Be brief."), Message.user("c")]
    assert json.loads(prepared(f"anthropic/claude-{model}", messages=history)[0].body)["messages"][2]["role"] == role
