"""Failures, silences, disconnects and slow readers."""

import asyncio
from itertools import product

import pytest

from seamreach.llm.chunks import BlockDelta, BlockStart
from seamreach.llm.models import ModelServices
from seamreach.runtime.gateway import Gateway
from seamreach.server.models import answers
from seamreach.server.run import serving
from seamreach.testing import Cut, Fail, Stall
from tests.server.models.clients import CLIENTS, HI, KEY, SDK_ERRORS, Chat, served

MODEL = "via-openai-chat/m"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(answers, "HOLD_S", 0.01)
    monkeypatch.setattr(answers, "TICK_S", 0.01)


async def test_an_early_failure_is_an_http_error_that_sdks_do_not_repeat(tmp_path, provider):
    provider.play(lambda request: Fail("rate_limit", "slow down", retry_after_ms=2000))
    async with served(tmp_path, {"p": provider.config()}) as gateway:
        for count, (kind, stream) in enumerate(product(CLIENTS, [True, False]), 1):
            async with kind(gateway.url, max_retries=2) as client:
                with pytest.raises(SDK_ERRORS, match="slow down") as caught:
                    await client.ask(f"p/m{count}", HI, stream=stream)
            assert (caught.value.status_code, caught.value.response.headers["retry-after"]) == (429, "2")
            assert len(provider.requests) == count


async def test_a_cut_answer_is_an_error(gateway, provider):
    provider.play(lambda request: Cut(after="It is"))
    for kind, stream in product(CLIENTS, [True, False]):
        async with kind(gateway.url) as client:
            with pytest.raises(SDK_ERRORS, match="before the answer was complete"):
                await client.ask(MODEL, HI, stream=stream)


@pytest.mark.parametrize("kind", CLIENTS)
async def test_recovery_goes_on_behind_keep_alives(tmp_path, provider, providers, impatient, kind):
    provider.play([Fail("rate_limit", retry_after_ms=80), "At last."])
    async with served(tmp_path, providers, recovery={"attempts": 2}) as gateway, kind(gateway.url) as client:
        assert (await client.ask(MODEL, HI)).text == "At last."


@pytest.mark.parametrize("after", ["", "It is"])
async def test_a_silence_is_filled_with_pings(http, provider, impatient, after):
    provider.play([Stall(after=after)])
    async with http.post("/v1/messages", json={"model": MODEL, "messages": HI, "stream": True}) as response:
        for _ in range(3):
            assert await response.content.readuntil(b"event: ping\n")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("path", "turn"),
    [("chat/completions", Stall(before_headers=True)), ("messages", Stall()), ("responses", Stall(after="It is"))],
)
async def test_a_disconnect_cancels_upstream_and_is_recorded(gateway, http, provider, path, turn, stream):
    async def call():
        body, headers = (
            {"model": MODEL, "messages": HI, "input": HI, "stream": stream},
            {"traceparent": f"00-{'c' * 32}-{'d' * 16}-01"},
        )
        async with http.post(f"/v1/{path}", json=body, headers=headers) as response:
            await response.read()

    provider.play([turn])
    calling = asyncio.create_task(call())
    await provider.until(lambda: provider.active)
    calling.cancel()
    await provider.until(lambda: provider.aborted)
    [record] = await gateway.records("c" * 32)
    assert (record.outcome, record.model.estimated) == ("cancelled", True)


async def test_a_reader_that_stops_stops_the_model(tmp_path):
    class Endless:
        written = 0

        async def stream(self, request):
            yield BlockStart(0, "text")
            while self.written < 2000:
                self.written += 1
                yield BlockDelta(0, "x" * 50_000)

    model, config = Endless(), {"agents": {"support": {"key": KEY, "models": ["*"]}}}
    async with (
        Gateway(config, data=tmp_path, model_services=ModelServices(models={"endless": model})) as gateway,
        serving(gateway) as url,
        Chat(url) as client,
        await client.sdk.chat.completions.create(model="endless", messages=HI, stream=True),
    ):
        before = -1
        while before != model.written:
            before = model.written
            await asyncio.sleep(0.05)
    assert model.written < 1000


@pytest.mark.parametrize("chunks_first", [0, 2])
async def test_an_interceptors_exception_is_an_error_of_the_protocol(tmp_path, provider, caplog, chunks_first):
    async def faulty(request, next):
        stream = next(request)
        for _ in range(chunks_first):
            yield await anext(stream)
        raise KeyError("private detail")

    provider.play(lambda request: "It is sunny.")
    config = {"providers": {"p": provider.config()}, "agents": {"support": {"key": KEY, "models": ["*"]}}}
    model_services = ModelServices(interceptors=[faulty])
    async with Gateway(config, data=tmp_path, model_services=model_services) as gateway, serving(gateway) as url:
        for kind, stream in product(CLIENTS, [True, False]):
            async with kind(url) as client:
                with pytest.raises(SDK_ERRORS, match="an interceptor raised KeyError") as caught:
                    await client.ask("p/m", HI, stream=stream)
            assert "private detail" not in str(caught.value)
    assert "private detail" in caplog.text
