"""Which model routes the gateway serves, what it lists, and what it says of the rest."""

import aiohttp
import pytest

from seamreach.testing import Call, Say
from tests.server.models.clients import HI, KEY, served


async def test_openais_routes_need_no_v1(http, provider):
    provider.play(["One", "Two"])
    chat = await http.post("/chat/completions", json={"model": "via-openai-chat/m", "messages": HI})
    assert (await chat.json())["choices"][0]["message"]["content"] == "One"
    response = await http.post("/responses", json={"model": "via-anthropic/m", "input": "Hi"})
    assert (await response.json())["status"] == "completed"
    assert (await (await http.get("/models")).json())["object"] == "list"


async def test_the_known_models_behind_a_wildcard_are_listed(tmp_path):
    nowhere = {"base_url": "http://127.0.0.1:9", "api_key": "dummy"}
    providers = {"anthropic": nowhere, "openai": nowhere, "own": nowhere | {"models": {"small": {}}}}
    models = {"claude-*": "anthropic/claude-*", "local-*": "own/*"}
    agent = {"models": ["claude-sonnet-*", "local-*", "openai/gpt-4*"]}
    async with (
        served(tmp_path, providers, models=models, agent=agent) as gateway,
        aiohttp.ClientSession(gateway.url, headers={"x-api-key": KEY}) as http,
    ):
        names = [model["id"] for model in (await (await http.get("/v1/models")).json())["data"]]
    assert {"claude-sonnet-4-5", "local-small", "openai/gpt-4o"} <= set(names)
    assert all(name.startswith(("claude-sonnet-", "local-", "openai/gpt-4")) for name in names)


@pytest.mark.parametrize(
    ("path", "shape", "words"),
    [
        ("/v1/batches", ("type", "not_found_error"), "Batches are refused"),
        ("/realtime/client_secrets", ("code", "unknown_url"), "Realtime sessions are refused"),
        ("/v1/fine_tuning/jobs", ("code", "unknown_url"), "does not serve POST /v1/fine_tuning/jobs"),
        ("/v1/messages/batches", ("type", "not_found_error"), "Batches are refused"),
        ("/v1/v1/messages", ("type", "not_found_error"), "Check the base URL"),
        ("/v1beta/models/m:batchGenerateContent", ("status", "NOT_FOUND"), "Batches are refused"),
        ("/upload/v1beta/files", ("status", "NOT_FOUND"), "Send the content"),
        ("/admin/nothing", ("code", "not_found"), "does not serve POST /admin/nothing"),
    ],
)
async def test_an_unserved_route_answers_in_its_clients_shape(http, path, shape, words):
    response = await http.post(path, json={})
    error = (await response.json())["error"]
    assert response.status == 404
    assert shape in error.items()
    assert words in error["message"]


@pytest.mark.parametrize(("arguments", "reason"), [('{"city": "Pa', "max_tokens"), ('{"city": "Paris"}', "tool_use")])
async def test_an_anthropic_client_is_never_told_to_run_half_a_call(http, provider, arguments, reason):
    provider.play([Say(calls=[Call("weather", arguments)])])
    ask = {"model": "via-openai-chat/m", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}
    response = await http.post("/v1/messages", json=ask | {"stream": True})
    assert f'"stop_reason":"{reason}"' in await response.text()
