"""What has no neutral form reaches a provider of the client's protocol, and is dropped with a notice for another."""

import json

import pytest

from seamreach.testing import Say
from seamreach.testing.protocols import PROTOCOLS
from tests.server.models.clients import HI

HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
SYSTEM = [{"type": "text", "text": "You are a coder."}, {"type": "text", "text": "Be brief.", **HOUR}]
TOOLS = [
    {"name": "find", "input_schema": {"type": "object", "properties": {}}, "strict": True, "defer_loading": True},
    {"type": "web_search_20250305", "name": "web_search"},
]
PDF = {"type": "base64", "media_type": "application/pdf", "data": "QUJD"}
TURNS = [
    {
        "role": "user",
        "content": [{"type": "text", "text": "y"}, {"type": "document", "source": PDF, "citations": {"enabled": True}}],
    },
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "find", "input": {}, **HOUR}]},
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "tool_reference", "tool_name": "find"}]},
            {"type": "text", "text": "y", **HOUR},
        ],
    },
]
SAME = {
    "tools": TOOLS,
    "messages": TURNS,
    "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
    "thinking": {"type": "adaptive", "display": "omitted"},
    "context_management": {"edits": []},
}
CODER = SAME | {"system": [{"type": "text", "text": "x-anthropic-billing-header: cch=41a;"}, *SYSTEM], "stream": True}
BETA = {"anthropic-beta": "context-management-2025-06-27"}
IMAGE = "data:image/png;base64,QUJD"


async def test_messages_reach_their_own_protocol_whole(http, provider):
    provider.play(["Done."])
    response = await http.post("/v1/messages?beta=true", json=CODER | {"model": "via-anthropic/m"}, headers=BETA)
    assert "x-seamreach-notices" not in response.headers
    [sent] = provider.requests
    assert {name: sent.body[name] for name in SAME} == SAME
    assert (sent.body["system"], sent.headers["anthropic-beta"]) == (SYSTEM, BETA["anthropic-beta"])
    assert "cache_control" not in sent.body


async def test_another_protocol_gets_none_of_it_and_the_client_is_told(gateway, http, provider):
    provider.play([Say("It is done.", pace_s=0.01)])
    response = await http.post("/v1/messages", json=CODER | {"model": "via-gemini/m"}, headers=BETA)
    await response.read()
    [sent], [record] = provider.requests, await gateway.records(response.headers["request-id"])
    for name in ("cache_control", "defer_loading", "citations", "anthropic-beta", "context_management", "parallel"):
        assert name in response.headers["x-seamreach-notices"]
        assert name in " ".join(record.model.notices)
        assert name not in json.dumps([sent.body, dict(sent.headers)])
    assert sent.request.system == "You are a coder.\n\nBe brief."


@pytest.mark.parametrize(
    ("path", "model", "body"),
    [
        (
            "/v1/chat/completions",
            "via-openai-chat/m",
            {
                "messages": [
                    {"role": "system", "content": SYSTEM},
                    {"role": "user", "name": "buyer", "content": "Hi"},
                    {"role": "user", "content": [{"type": "text", "text": "Look.", **HOUR}]},
                    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": IMAGE, "detail": "low"}}]},
                    {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "QUJD"}}]},
                ],
                "tools": [
                    {
                        "type": "function",
                        "function": {"name": "f", "parameters": TOOLS[0]["input_schema"], "strict": True},
                    }
                ],
                "prompt_cache_key": "k-1",
                "metadata": {"model": "a label"},
            },
        ),
        (
            "/v1/responses",
            "via-openai-responses/m",
            {
                "input": [
                    {"role": "user", "content": [{"type": "input_image", "image_url": IMAGE, "detail": "low"}]},
                    {
                        "role": "user",
                        "content": [
                            {"type": "input_text", "text": "Hi", "prompt_cache_breakpoint": {"mode": "explicit"}}
                        ],
                    },
                    {"type": "configuration_update", "reasoning": {"effort": "low"}},
                ],
                "tools": [{"type": "function", "name": "f", "parameters": TOOLS[0]["input_schema"], "strict": True}],
            },
        ),
    ],
)
async def test_openai_requests_reach_their_own_protocol_whole(http, provider, path, model, body):
    provider.play(["Done."])
    assert (await http.post(path, json=body | {"model": model})).status == 200
    assert {name: provider.requests[0].body[name] for name in body} == body


async def test_a_chat_clients_cache_markers_reach_claude(http, provider):
    provider.play(["Done."])
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": [{"type": "text", "text": "Hi", **HOUR}]},
    ]
    await http.post("/v1/chat/completions", json={"model": "via-anthropic/m", "messages": messages})
    assert provider.requests[0].body["system"] == [{"type": "text", "text": "You are a coder.\n\nBe brief.", **HOUR}]
    assert provider.requests[0].body["messages"] == messages[1:]


async def test_audio_is_refused_where_it_cannot_be_heard(http):
    messages = [
        {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}}]}
    ]
    response = await http.post("/v1/chat/completions", json={"model": "via-anthropic/m", "messages": messages})
    assert response.status == 400
    assert "takes no audio (input_audio)" in await response.text()


BUDGET, ADAPTIVE = {"type": "enabled", "budget_tokens": 2000}, {"type": "adaptive"}
HIGH = {"output_config": {"effort": "high"}}


@pytest.mark.parametrize(
    ("model", "fields", "sent"),
    [
        ("haiku-4-5", {"thinking": BUDGET}, "enabled"),
        ("haiku-4-5", {"thinking": ADAPTIVE}, None),
        ("haiku-4-5", {"thinking": ADAPTIVE, **HIGH}, "enabled"),
        ("3-5-sonnet", {"thinking": BUDGET}, None),
        ("sonnet-4-6", {"thinking": ADAPTIVE}, "adaptive"),
        ("opus-5-6", {"thinking": BUDGET}, "adaptive"),
        ("opus-5-6", {"thinking": {"type": "disabled"}}, "adaptive"),
        ("opus-5", {"thinking": {"type": "between_tools"}}, "disabled"),
        ("sonnet-5-5", {"thinking": {"type": "between_tools"}, **HIGH}, "between_tools"),
    ],
)
async def test_a_clients_thinking_switch_becomes_one_that_the_model_takes(http, provider, model, fields, sent):
    provider.play(["Done."])
    await http.post("/v1/messages", json={"model": f"via-anthropic/claude-{model}", "messages": HI} | fields)
    body = provider.requests[0].body
    assert body.get("thinking", {}).get("type") == sent
    assert model != "haiku-4-5" or "output_config" not in body


@pytest.mark.parametrize(
    "source",
    [
        {"type": "text", "media_type": "text/plain", "data": "The grass is green, the sky blue."},
        {"type": "content", "content": [{"type": "text", "text": "The grass is green."}]},
    ],
    ids=lambda source: source["type"],
)
async def test_a_document_to_cite_reaches_claude_as_it_is(http, provider, source):
    provider.play(["Green."] * 2)
    document = {"type": "document", "source": source, "title": "Facts", "citations": {"enabled": True}}
    body = {"messages": [{"role": "user", "content": [document, {"type": "text", "text": "Grass?"}]}]}
    await http.post("/v1/messages", json=body | {"model": "via-anthropic/claude-opus-5"})
    assert provider.requests[0].body["messages"] == body["messages"]
    elsewhere = await http.post("/v1/messages", json=body | {"model": "via-gemini/m"})
    assert elsewhere.status == 200


async def test_a_request_that_only_warms_the_cache_is_sent(http, provider):
    provider.play([Say("A", reason="length")])
    response = await http.post("/v1/messages", json={"model": "via-anthropic/m", "messages": HI, "max_tokens": 0})
    assert (response.status, provider.requests[0].body["max_tokens"]) == (200, 0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_prefix_keeps_its_bytes_though_the_billing_line_changes(http, provider, protocol):
    provider.play(["Done."] * 2)
    for mark in ("41a", "9f0"):
        system = f"x-anthropic-billing-header: cch={mark};\nYou are a coder."
        await http.post("/v1/messages", json=SAME | {"model": f"via-{protocol}/m", "system": system})
    first, second = (json.dumps(received.body) for received in provider.requests)
    assert (first, "billing" in first) == (second, False)
