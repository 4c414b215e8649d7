import re

import pytest

from seamreach import Document, Image, Message, ModelError, Tool
from tests.llm.requests.routes import prepared
from tests.llm.requests.wire import WEATHER

PNG = Image.from_bytes(b"png", "image/png")
LATIN = Document.from_bytes("café".encode("cp1252"), "text/csv")
FORCED = {"tools": [WEATHER], "tool_choice": "required"}


@pytest.mark.parametrize(
    ("model", "fields", "fix"),
    [
        ("anthropic/claude-opus-5-6", FORCED, 'Use "auto"'),
        ("stuck/m", FORCED, "cannot be turned off"),
        ("anthropic/claude-haiku-5-5", {"request": [Message.user("a"), Message.assistant("b")]}, "End with a user"),
        ("deepseek/deepseek-v4-pro", {"request": [Message.user(PNG)]}, "takes no images"),
        ("bedrock/m", {"request": [Message.user(Image.from_url("https://example.com/a.png"))]}, "from_bytes"),
        ("deepseek/m", {"request": [Message.user(LATIN)]}, "Save it as UTF-8"),
        ("deepseek/m", {"request": [Message("system", [PNG]), Message.user("a")]}, "in a user message"),
        ("deepseek/m", {"request": [Message.user(" ")]}, "Add a user message"),
        ("deepseek/m", {"tools": [WEATHER], "tool_choice": "wether"}, 'Did you mean "weather"'),
        ("deepseek/m", {"tools": [WEATHER, WEATHER]}, "Rename one"),
        ("deepseek/m", {"tools": [Tool("t", "", {"type": "string"})]}, 'of type "object"'),
        ("deepseek/m", {"tool_choice": "required"}, "has no tools"),
        ("deepseek/m", {"output": {"type": "thing"}}, "not a valid JSON Schema"),
        ("deepseek/m", {"reasoning": "lots"}, "must be one of"),
        ("deepseek/m", {"temperature": float("nan")}, "must be a number"),
        ("deepseek/m", {"max_tokens": 0}, "above 0"),
    ],
)
async def test_what_would_change_the_meaning_is_refused_with_the_fix(wire, model, fields, fix):
    stuck = {"vendor": "deepseek", "dialect": {"reasoning_off": None}}
    seam = wire.open({"anthropic": {}, "deepseek": {}, "bedrock": {}, "stuck": stuck})
    with pytest.raises(ModelError, match=fix) as raised:
        await seam.complete(**{"request": "Hello.", **fields}, model=model)
    assert raised.value.failure.kind == "invalid_request"
    assert wire.server.requests == []


async def test_a_blank_stop_sequence_is_watched_for_locally(wire):
    reply, body = await wire.ask("anthropic", stop="\n", says="One.\nTwo.")
    assert (reply.text, "stop_sequences" in body, len(reply.finish.notices)) == ("One.", False, 1)


async def test_a_prefill_loses_the_white_space_that_claude_refuses(wire):
    messages = [Message.user("Count."), Message.assistant("One, ")]
    reply, body = await wire.ask("anthropic", messages, model="anthropic/claude-haiku-4-5")
    assert (body["messages"][-1]["content"][0]["text"], len(reply.finish.notices)) == ("One,", 1)


async def test_a_text_file_is_sent_with_its_name(wire, tmp_path):
    (tmp_path / "orders.csv").write_text("café", encoding="utf-8-sig")
    _, body = await wire.ask("openai-chat", [Message.user(Document.from_file(tmp_path / "orders.csv"))])
    assert body["messages"][0]["content"] == "<document>\norders.csv\ncafé\n</document>"
    _, body = await wire.ask("anthropic", [Message.user(Document.from_file(tmp_path / "orders.csv"))])
    source = {"type": "text", "media_type": "text/plain", "data": "café"}
    assert body["messages"][0]["content"] == [{"type": "document", "source": source, "title": "orders.csv"}]


@pytest.mark.parametrize("name", ["1password_get", "-x", "crm.read", "9" * 64])
def test_a_tool_is_offered_under_a_name_that_gemini_takes(name):
    [(offered, own)] = prepared("google/m", tools=[Tool(name)])[0].tool_names.items()
    assert (re.fullmatch(r"[A-Za-z_][\w-]{0,63}", offered) is not None, own) == (True, name)
