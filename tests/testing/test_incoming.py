"""A client's request, in each protocol, becomes the same neutral request."""

import json
import re

import pytest

from seamreach import Document, Image, Message, Opaque, SeamreachError, Text, Thinking, Tool, ToolCall
from seamreach.llm.wire.anthropic import incoming as anthropic
from seamreach.llm.wire.openai_chat import incoming as openai_chat

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
HI = [{"role": "user", "content": "hi"}]
CONVERSATION = [
    Message.user(
        "Where is this?",
        Image(media_type="image/png", data="AAAA"),
        Image(url="https://example.com/a.png"),
        Document(media_type="application/pdf", data="BBBB", name="map.pdf"),
    ),
    Message.assistant(Thinking("A tower."), "Paris.", ToolCall("c1", "weather", '{"city": "Paris"}')),
    Message.tool_result("c1", "Sunny"),
    Message.user("Thanks"),
]
CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [{"type": "text", "text": "Be kind."}]},
        {"role": "user", "content": [
            {"type": "text", "text": "Where is this?"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
            {"type": "file", "file": {"filename": "map.pdf", "file_data": "data:application/pdf;base64,BBBB"}},
        ]},
        {"role": "assistant", "content": "Paris.", "reasoning_content": "A tower.", "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Paris"}'}},
        ]},
        {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
        {"role": "user", "content": "Thanks"},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "description": "Now", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "weather"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}},
    "reasoning_effort": "low", "max_completion_tokens": 50, "stop": "END", "user": "u-1",
}  # fmt: skip
MESSAGES = {
    "system": [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}],
    "messages": [
        {"role": "user", "content": [
            {"type": "text", "text": "Where is this?"},
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
            {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
            {"type": "document", "title": "map.pdf",
             "source": {"type": "base64", "media_type": "application/pdf", "data": "BBBB"}},
        ]},
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "A tower.", "signature": ""},
            {"type": "text", "text": "Paris."},
            {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Paris"}},
        ]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "c1", "content": "Sunny"}, {"type": "text", "text": "Thanks"},
        ]},
    ],
    "tools": [{"name": "weather", "description": "Now", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "weather"},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    "max_tokens": 50, "stop_sequences": ["END"], "metadata": {"user_id": "u-1"},
}  # fmt: skip


def read(protocol, **body):
    return protocol.read_request(json.dumps(body).encode())


def saying(*blocks, role="user"):
    return {"messages": [*HI, {"role": role, "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("protocol", "name", "body"), [(openai_chat, "openai-chat", CHAT), (anthropic, "anthropic", MESSAGES)]
)
def test_a_full_request_is_read(protocol, name, body):
    incoming = read(protocol, **body, model="m", temperature=0, stream=True, top_p=0.5, min_p=0.1)
    request = incoming.request
    assert incoming.stream
    assert request.messages == CONVERSATION
    assert (request.model, request.system, request.user) == ("m", "Be brief.\n\nBe kind.", "u-1")
    assert (request.tools, request.tool_choice, request.output) == ([Tool("weather", "Now", SCHEMA)], "weather", SCHEMA)
    assert (request.reasoning, request.max_tokens, request.temperature, request.stop) == ("low", 50, 0, ["END"])
    assert (request.top_p, request.extra) == (0.5, {name: {"min_p": 0.1}})


def test_signatures_and_unknown_blocks_are_kept():
    redacted = {"type": "redacted_thinking", "data": "xyz"}
    body = saying(redacted, {"type": "thinking", "thinking": "", "signature": "sig"}, role="assistant")
    message = read(anthropic, **body).request.messages[1]
    assert message.content == [Opaque(redacted, "anthropic"), Thinking("")]
    assert message.replay_state.blocks == [None, {"signature": "sig"}]


def test_a_failed_tool_result_stays_failed():
    result = {"type": "tool_result", "tool_use_id": "c1", "is_error": True, "content": [{"type": "text", "text": "No"}]}
    assert read(anthropic, **saying(result)).request.messages[1:] == [Message.tool_result("c1", "No", is_error=True)]


def test_a_later_system_message_keeps_its_place():
    request = read(openai_chat, messages=[*HI, {"role": "system", "content": "Stop."}]).request
    assert (request.system, request.messages) == (None, [Message.user("hi"), Message.system("Stop.")])


def test_from_openai_reads_one_message():
    assert [Message.from_openai(message) for message in CHAT["messages"][2:]] == CONVERSATION
    refusal = Message.from_openai({"role": "assistant", "content": None, "refusal": "No."})
    assert refusal.content == [Text("No.", is_refusal=True)]
    with pytest.raises(SeamreachError, match="message: a tool message needs"):
        Message.from_openai({"role": "tool", "content": "x"})
    with pytest.raises(SeamreachError, match="message: a user message needs content"):
        Message.from_openai({"role": "user", "text": "x"})
    with pytest.raises(SeamreachError, match=r"message\.role"):
        Message.from_openai({"role": "robot", "content": "hi"})


@pytest.mark.parametrize(
    ("protocol", "body", "named"),
    [
        (openai_chat, {}, "`messages`"),
        (openai_chat, {"messages": HI, "temperature": "hot"}, "temperature: "),
        (openai_chat, saying({"type": "text", "text": 1}), "messages[1].content[0].text"),
        (openai_chat, saying({"type": "image_url", "image_url": {"url": ""}}), "messages[1]: Image needs"),
        (anthropic, saying({"type": "text", "text": 1}), "messages[1].content[0].text"),
        (anthropic, saying("bare"), "messages[1].content[0]: "),
        (anthropic, saying({"type": "tool_use", "id": "c", "name": "f", "input": "{}"}), "must be an object"),
        (anthropic, {"messages": HI, "tool_choice": {"type": "tool"}}, "tool_choice.name"),
    ],
)
def test_a_bad_field_is_named(protocol, body, named):
    with pytest.raises(SeamreachError, match=re.escape(named)):
        read(protocol, **body)


@pytest.mark.parametrize("protocol", [openai_chat, anthropic])
@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b'{"messages": [', b'{"messages": [{"role": "user", "content": "\xff"}]}', b'{"x":' + b"[" * 200_000],
    ids=["empty", "list", "cut", "not-utf8", "deep"],
)
def test_a_body_that_is_no_request_is_refused(protocol, body):
    with pytest.raises(SeamreachError, match="request"):
        protocol.read_request(body)
