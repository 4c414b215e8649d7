import json
from typing import get_args

import pytest

from seamreach import Document, Image, Message, Text, Thinking, Tool, ToolCall
from seamreach.llm.request import Effort
from tests.llm.requests.wire import WEATHER, check, turns
from tests.support.vendor_types import Rejected, validate

PNG = Image.from_bytes(b"\x89PNG", "image/png")
PDF = Document.from_bytes(b"%PDF", "application/pdf")
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
TOOLS = [WEATHER, Tool("crm.read"), Tool("either", "", {"oneOf": [SCHEMA, {"properties": {"k": {"const": "a"}}}]})]
FOREIGN = [
    Message.system("Be brief."),
    Message.user("Look.", PNG, PDF),
    Message.assistant(Thinking("Hm."), "One moment.", ToolCall("a|b", "crm.read", ""), ToolCall("c", "weather", "{no")),
    Message.tool_result("c", ["It broke.", PNG], is_error=True),
    Message.tool_result("a|b", [Text("Found."), PNG, PDF]),
    Message.system("Be briefer."),
    Message.user(PDF),
]
REQUESTS = [
    {"system": "Be kind.", "session": "s-1", "max_tokens": 5, "temperature": 0},
    {"stop": ["a", "b", "c", "d", "e", "f", "\n"]},
    {"messages": FOREIGN, "tools": TOOLS},
    {"messages": FOREIGN},
    {"messages": FOREIGN, "tools": TOOLS, "tool_choice": "none"},
    {"output": SCHEMA, "reasoning": "high"},
    {"output": list[int], "tools": TOOLS},
    *({"tools": TOOLS, "tool_choice": choice} for choice in ("auto", "none", "required", "crm.read")),
    *({"reasoning": effort} for effort in get_args(Effort)),
]
TARGETS = [
    ("openai-chat", "gpt-4o"),
    ("openai-chat", "gpt-5.6-sol"),
    ("openai-responses", "gpt-4.1"),
    ("openai-responses", "gpt-6.3-astra"),
    ("anthropic", "claude-haiku-4-5"),
    ("anthropic", "claude-opus-5"),
    ("gemini", "gemini-2.5-flash"),
    ("gemini", "gemini-4-hydrogen"),
    ("bedrock", "us.anthropic.claude-sonnet-4-6"),
    ("bedrock", "us.amazon.nova-2-lite-v1:0"),
]
pytestmark = pytest.mark.filterwarnings("error:.*is not a valid")  # how Google's types report a bad enum


@pytest.mark.parametrize(("protocol", "model"), TARGETS)
async def test_every_kind_of_request_has_the_types_of_the_vendors_sdk(wire, protocol, model):
    vendor = {"vendor": "openai"} if protocol.startswith("openai") else {}
    seam = wire.open({"p": {"protocol": protocol, **vendor}})
    for fields in REQUESTS:
        _, body = await wire.ask(protocol, seam=seam, model=f"p/{model}", **fields)
        check(protocol, body, signed_calls="gemini-2" not in model)


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic", "gemini"])
async def test_media_can_be_given_by_url(wire, protocol):
    _, body = await wire.ask(protocol, [Message.user("See.", Image.from_url("https://example.com/a.png"))])
    check(protocol, body)
    assert "https://example.com/a.png" in json.dumps(body)


@pytest.mark.parametrize(("protocol", "model"), TARGETS[::2])
async def test_the_validators_reject_a_bad_body(wire, protocol, model):
    _, body = await wire.ask(protocol, FOREIGN[1:2], model=f"{protocol}/{model}")
    validate(protocol, body)

    def block(body):
        turn = turns(body)[0]
        return (turn.get("content") or turn["parts"])[0]

    for spoil in (
        lambda body: body.update(surprise=1),
        lambda body: block(body).update(surprise=1),
        lambda body: block(body).update(text=7),
        lambda body: turns(body)[0].update(role=["user"]),
        lambda body: turns(body).append("hello" if protocol != "gemini" else 7),
    ):
        bad = json.loads(json.dumps(body))
        spoil(bad)
        with pytest.raises(Rejected):
            validate(protocol, bad)
