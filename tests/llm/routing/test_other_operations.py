"""An operation that is not chat gets the same routing, retries, fallbacks, breakers, budgets and records."""

import json
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from seamreach import Finish, Gateway, Usage
from seamreach.core.config import parse
from seamreach.core.secrets import Secrets
from seamreach.llm.failures import classify
from seamreach.llm.models import Models, ModelServices
from seamreach.llm.operation import Operation
from seamreach.llm.progress import Progress
from seamreach.llm.settings import SeamSettings
from seamreach.runtime.metering.call import ModelCall
from tests.support.wire import Wire, whole

VECTOR = whole(json.dumps({"vector": [0.5, 0.25], "tokens": 7}).encode())
BUSY = whole(b'{"error": "busy"}', 503)


@dataclass
class EmbeddingRequest:
    text: str
    model: str | None = None
    task: str | None = None
    api_key: str | None = None
    buffered: bool | None = None
    deadline_ms: int | None = None
    pin: None = None


class Embedding(Operation):
    name = "embedding"

    def estimate(self, request):
        return Usage(len(request.text), 0)

    async def attempt(self, candidate, deadline, progress):
        url = candidate.target.url.with_path("/embeddings")
        async with aiohttp.request("POST", url, json={"input": candidate.request.text}) as response:
            body = await response.json(content_type=None)
        if response.ok:
            yield [body["vector"], Usage(body["tokens"], 0), Finish("stop")]
        else:
            yield [Finish("error", failure=classify(body, status=response.status, headers={}, vendor=None))]


@asynccontextmanager
async def embedding(first, second, **sections):
    """A function that embeds on two providers, of which `a` is the dearer."""
    async with first, second:
        providers = {
            name: {"base_url": wire.url, "dialect": {"price": {"input": price, "output": 0}, "context_window": window}}
            for name, wire, price, window in (("a", first, 2, 1000), ("b", second, 1, 10))
        }
        config = {"providers": providers, "recovery": {"backoff_ms": 0}, **sections}
        models = Models(parse(config, SeamSettings), ModelServices(), secrets=Secrets(Path()), folder=Path())

        async def embed(text="hello", **fields):
            batches = models.router.run(Embedding(), EmbeddingRequest(text, **fields), Progress())
            async with aclosing(batches):
                return [chunk async for batch in batches for chunk in batch]

        yield embed


async def test_it_is_routed_by_task_weight_and_cost():
    router = {"default": "pool", "rules": [{"task": "index", "cheapest": ["a/e", "b/e"], "max_cost_usd": 1}]}
    pool = {"targets": ["b/e", "a/e"], "weights": [0, 1], "defaults": {"temperature": 0}}
    async with embedding(Wire(VECTOR), Wire(VECTOR), router=router, models={"pool": pool}) as embed:
        answers = [await embed(), await embed(task="index"), await embed("too long for b", task="index")]
    assert [chunks[-1].model for chunks in answers] == ["a/e", "b/e", "a/e"]


async def test_it_is_retried():
    async with embedding(Wire(whole(b"{}", 429), BUSY, VECTOR), Wire(VECTOR)) as embed:
        vector, usage, finish = await embed(model="a/e")
    assert (vector, usage.input_tokens, finish.attempts) == ([0.5, 0.25], 7, 3)
    assert [attempt.failure.kind for attempt in finish.failed_attempts] == ["rate_limit", "overloaded"]


async def test_a_refusal_passes_the_chat_policies_and_falls_back():
    refusal = whole(b'{"error": "unsupported signature"}', 400)
    async with embedding(Wire(refusal), Wire(VECTOR), models={"both": ["a/e", "b/e"]}) as embed:
        finish = (await embed(model="both"))[-1]
    assert (finish.model, finish.attempts) == ("b/e", 2)


async def test_it_falls_back_and_the_breaker_spares_a_dead_model():
    async with embedding(Wire(BUSY), Wire(VECTOR), models={"both": ["a/e", "b/e"]}) as embed:
        finishes = [(await embed(model="both"))[-1] for _ in range(6)]
    assert {finish.model for finish in finishes} == {"b/e"}
    assert [finish.attempts for finish in finishes] == [4, 4, 4, 2, 2, 1]
    assert finishes[-1].notices == ["a/e was skipped: its recent calls failed"]


async def test_it_is_held_to_the_agents_grants_and_budgets_and_leaves_a_record(tmp_path):
    async with Wire(VECTOR) as wire:
        config = {
            "providers": {"a": {"base_url": wire.url, "dialect": {"price": {"input": 100_000, "output": 0}}}},
            "agents": {"indexer": {"models": ["a/e"], "budgets": [{"models": "*", "usd": 1, "per": "day"}]}},
        }
        async with Gateway(config, data=tmp_path) as gateway:
            snapshot, records = gateway.snapshot, []
            for model in ("a/other", "a/e", "a/e"):
                call = ModelCall(snapshot.models, Embedding(), EmbeddingRequest("hello", model), via="local")
                async for _ in snapshot.model_pipeline.run(snapshot.directory.agent("indexer"), call):
                    pass
                records += await gateway.records(call.record.request_id)
    assert [(record.outcome, record.model.cost_usd) for record in records] == [
        ("denied", None),
        ("ok", 0.7),
        ("budget", None),
    ]
