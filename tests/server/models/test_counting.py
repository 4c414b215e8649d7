"""Counting a request's tokens, on the provider or by an estimate."""

from contextlib import asynccontextmanager

import aiohttp
import pytest

from tests.server.models.clients import HI, KEY, served
from tests.support.downstream import Answer, downstream

CONTENTS = [{"role": "user", "parts": [{"text": "How is Paris?"}]}]
# By protocol: the path, a body, and the field of the count.
COUNTS = {
    "anthropic": ("/v1/messages/count_tokens", {"model": "smart", "messages": HI}, "input_tokens"),
    "openai-responses": ("/v1/responses/input_tokens", {"model": "smart", "input": "How is Paris?"}, "input_tokens"),
    "gemini": ("/v1beta/models/smart:countTokens", {"contents": CONTENTS}, "totalTokens"),
}


@asynccontextmanager
async def counting(tmp_path, protocol, answer=None, **options):
    async with downstream() as upstream:
        upstream.default = answer or Answer({"input_tokens": 42, "totalTokens": 42})
        provider = {"protocol": protocol, "base_url": f"{upstream.url}/v1", "api_key": "dummy"}
        async with (
            served(tmp_path, {"p": provider}, models={"smart": "p/m"}, **options) as gateway,
            aiohttp.ClientSession(gateway.url, headers={"x-api-key": KEY}) as http,
        ):
            yield http, upstream


@pytest.mark.parametrize("protocol", COUNTS)
@pytest.mark.parametrize("client", COUNTS)
async def test_the_provider_counts_for_any_client(tmp_path, client, protocol):
    path, body, total = COUNTS[client]
    async with counting(tmp_path, protocol) as (http, upstream):
        answer = await (await http.post(path, json=body)).json()
    [sent] = upstream.requests
    assert (answer[total], answer.get("estimated")) == (42, None)
    assert sent.target == COUNTS[protocol][0].replace("v1beta", "v1").replace("smart", "m")
    assert sent.json.keys() == COUNTS[protocol][1].keys()
    assert "How is Paris?" in sent.body.decode()


async def test_a_whole_gemini_request_is_counted(tmp_path):
    inner = {"model": "models/smart", "contents": CONTENTS, "systemInstruction": {"parts": [{"text": "Be brief."}]}}
    async with counting(tmp_path, "gemini") as (http, upstream):
        await http.post(COUNTS["gemini"][0], json={"generate_content_request": inner})
    assert upstream.requests[0].json == {"generateContentRequest": inner | {"model": "models/m"}}


def unchanged(request, next):
    return next(request)


@pytest.mark.parametrize(
    ("protocol", "answer", "options", "asked"),
    [
        ("openai-chat", None, {}, 0),
        ("anthropic", None, {"interceptors": [f"{__name__}:unchanged"]}, 0),
        ("anthropic", Answer(b"Not Found", 404), {}, 1),
        ("anthropic", Answer({"error": {"message": "Busy"}}, 529), {}, 1),
        ("anthropic", Answer({"ok": True}), {}, 1),
    ],
)
async def test_an_estimate_says_that_it_is_one(tmp_path, protocol, answer, options, asked):
    path, body, total = COUNTS["anthropic"]
    async with counting(tmp_path, protocol, answer, **options) as (http, upstream):
        response = await http.post(path, json=body)
        assert await response.json() == {total: 8, "estimated": True}
    assert response.headers["x-seamreach-notices"].startswith("the count is an estimate")
    assert len(upstream.requests) == asked


@pytest.mark.parametrize(("status", "message"), [(400, "tools.0: bad"), (404, "model: m")])
async def test_the_providers_refusal_reaches_the_client(tmp_path, status, message):
    path, body, _ = COUNTS["anthropic"]
    async with counting(tmp_path, "anthropic", Answer({"error": {"message": message}}, status)) as (http, _):
        response = await http.post(path, json=body)
        assert response.status == status
        assert message in (await response.json())["error"]["message"]


async def test_a_count_needs_a_grant_leaves_a_record_and_costs_nothing(tmp_path):
    path, body, _ = COUNTS["anthropic"]
    agent = {"models": ["smart"], "budgets": [{"models": "*", "calls": 1, "usd": 1, "per": "day"}]}
    admin = {"key": "admin-key-0123456789abcdef0123456789"}
    async with counting(tmp_path, "anthropic", agent=agent, admin=admin) as (http, upstream):
        responses = [await http.post(path, json=body | {"model": model}) for model in ("p/m", "smart", "smart")]
        trace = f"/admin/calls/{responses[-1].headers['x-request-id']}"
        [record] = await (await http.get(trace, headers={"x-api-key": admin["key"]})).json()
    assert [response.status for response in responses] == [403, 200, 200]
    assert len(upstream.requests) == 2
    use = record["model"]
    assert (use["operation"], use["answered_by"], use["input_tokens"]) == ("count_tokens", "p/m", None)
