"""What has no neutral form reaches a provider of the client's protocol, and is dropped with a notice for another."""

import json

import pytest

from seamreach.testing import Say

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
    for name in ("cache_control", "strict", "citations", "anthropic-beta", "context_management", "tool_choice"):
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
    assert (provider.requests[0].body["system"], provider.requests[0].body["messages"]) == (SYSTEM, messages[1:])


async def test_audio_is_refused_where_it_cannot_be_heard(http):
    messages = [{"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "QUJD"}}]}]
    response = await http.post("/v1/chat/completions", json={"model": "via-anthropic/m", "messages": messages})
    assert response.status == 400
    assert "input_audio content goes only to" in await response.text()
