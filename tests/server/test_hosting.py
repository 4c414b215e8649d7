"""Model streams and MCP when the gateway is told to stop, and when it is mounted in another app."""

import asyncio
import json
import re
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
import uvicorn

from seamreach import Gateway
from seamreach.server.listening import listen, url_of
from seamreach.server.run import serving
from seamreach.testing import Say, ScriptedProvider, Stall
from tests.server.models.clients import CLIENTS, HI, Chat
from tests.support.cli import seamreach
from tests.support.clock import on_fake_clock
from tests.support.downstream import until
from tests.support.gateway import KEY, gateway_process

SLOW = Say("word " * 10, pace_s=0.02)


def config(provider, **sections):
    agents = {"support": {"key": KEY, "models": ["*"]}}
    return {"providers": {"fake": provider.config()}, "agents": agents, **sections}


async def ask(kind, url):
    async with kind(url, KEY) as client:
        return await client.ask("fake/m", HI)


@asynccontextmanager
async def mounted(settings, folder, monkeypatch):
    """The URL of the example in the docs, behind a middleware, on uvicorn."""
    page = (Path(__file__).parents[2] / "docs/mounting.md").read_text()
    (folder / "seamreach.yaml").write_text(json.dumps(settings))
    monkeypatch.chdir(folder)
    exec(re.search("```python\n(.*?)```", page, re.DOTALL)[1], example := {})
    example["app"].middleware("http")(lambda request, call_next: call_next(request))
    server = uvicorn.Server(uvicorn.Config(example["app"], log_config=None, ws="none"))
    with listen("127.0.0.1", 0) as listener:
        running = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started or running.done())
            yield f"{url_of(listener)}/gateway"
        finally:
            server.should_exit = True
            await running


async def test_sigterm_lets_streams_finish_and_cuts_one_that_outlasts_the_drain(tmp_path):
    async with (
        ScriptedProvider([Stall(after="Half"), *[SLOW] * len(CLIENTS)]) as provider,
        gateway_process(config(provider, server={"drain_ms": 2000}), tmp_path) as served,
    ):
        stalled = asyncio.create_task(ask(Chat, served.url))
        await provider.until(lambda: provider.requests)
        answers = asyncio.gather(*(ask(kind, served.url) for kind in CLIENTS))
        await provider.until(lambda: len(provider.requests) > len(CLIENTS))
        served.process.send_signal(signal.SIGTERM)
        assert {(answer.text, answer.finish) for answer in await answers} == {(SLOW.text, "stop")}
        with pytest.raises(Exception, match=r"(?i)connection|payload"):
            await stalled
        assert await served.process.wait() == 0
        logged = (await served.process.stderr.read()).decode()
    assert "Cancel 1 running task" in logged
    assert "Traceback" not in logged
    logs = (await seamreach("logs", "--json", cwd=tmp_path)).out
    assert len(re.findall('"request_id"', logs)) == len(CLIENTS) + 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "status"), [("/v1/chat/completions", 503), ("/v1/messages", 529), ("/chat/completions", 503)]
)
@on_fake_clock
async def test_a_model_call_that_the_drain_cuts_before_its_answer_may_be_sent_again(tmp_path, path, status, stream):
    body = {"model": "fake/m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}], "stream": stream}
    async with (
        ScriptedProvider([Stall(before_headers=True)]) as provider,
        Gateway(config(provider, server={"drain_ms": 1000}), data=tmp_path) as gateway,
        aiohttp.ClientSession(headers={"x-api-key": KEY}) as http,
    ):
        async with serving(gateway) as url:
            asking = asyncio.ensure_future(http.post(url + path, json=body))
            await provider.until(lambda: provider.requests)
        async with await asking as response:
            assert (response.status, response.headers.get("x-should-retry")) == (status, None)
            assert response.headers["x-request-id"]
            assert "shutting down" in (await response.json())["error"]["message"]


async def test_a_mounted_gateway_streams_and_passes_a_disconnect_on(tmp_path, monkeypatch):
    async with (
        ScriptedProvider([*["Hello there."] * len(CLIENTS), Stall(after="Half")]) as provider,
        mounted(config(provider), tmp_path, monkeypatch) as url,
    ):
        assert [(await ask(kind, url)).text for kind in CLIENTS] == ["Hello there."] * len(CLIENTS)
        stalled = asyncio.create_task(ask(Chat, url))
        await provider.until(lambda: len(provider.requests) > len(CLIENTS))
        stalled.cancel()
        await provider.until(lambda: provider.aborted)


async def test_an_mcp_client_finds_the_issuer_of_a_mounted_gateway(tmp_path, monkeypatch):
    issuer = "http://127.0.0.1:9"
    settings = {"oidc": {"staff": {"issuer": issuer, "audience": "gateway"}}}
    async with mounted(settings, tmp_path, monkeypatch) as url, aiohttp.ClientSession() as http:
        async with http.post(f"{url}/mcp", json={}) as refusal:
            metadata = re.fullmatch('Bearer resource_metadata="(.*)"', refusal.headers["www-authenticate"])[1]
        async with http.get(metadata) as document:
            assert await document.json() == {"resource": f"{url}/mcp", "authorization_servers": [issuer]}
