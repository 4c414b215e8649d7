"""The whole path against real model servers. The model is tiny, so it is shown examples and asked to copy them."""

import json
import sqlite3
from contextlib import closing

import pytest

from seamreach import Agent, BlockDelta, Message, Seam, ToolCall
from tests.support.cli import seamreach
from tests.support.gateway import ADMIN_KEY, KEY, gateway_process

pytestmark = pytest.mark.services

QUESTION = "What is the capital of France?"


def example(city, forecast):
    call = ToolCall(f"call{city}", "weather", json.dumps({"city": city}))
    return [
        Message.user(f"Weather in {city}?"),
        Message.assistant(call),
        Message.tool_result(call.id, {"columns": ["forecast"], "rows": [[forecast]], "truncated": False}),
        Message.assistant(f"It is {forecast}."),
    ]


async def test_ask_prints_the_answer(local_provider, tmp_path):
    (tmp_path / "models.yaml").write_text(json.dumps({"providers": {"local": local_provider}}))

    outcome = await seamreach("ask", "--config", "models.yaml", "--model", "local/smol", QUESTION, cwd=tmp_path)

    assert outcome.code == 0, outcome.err
    assert "Paris" in outcome.out
    assert "local/smol" in outcome.err


async def test_text_streams_in_pieces_with_usage(local_provider):
    async with Seam({"providers": {"local": local_provider}}) as seam:
        stream = seam.stream("Tell a long story.", model="local/smol", temperature=0, max_tokens=8)
        deltas = [chunk.delta async for chunk in stream if isinstance(chunk, BlockDelta)]

    reply = stream.reply
    assert len(deltas) > 3
    assert reply.text == "".join(deltas)
    assert (reply.finish.reason, reply.usage.output_tokens) == ("length", 8)
    assert reply.usage.input_tokens > 5


async def test_an_agent_calls_a_tool_through_the_gateway(local_provider, tmp_path):
    with closing(sqlite3.connect(tmp_path / "weather.db")) as database:
        database.executescript("create table forecasts as select 'Paris' as city, 'foggy' as forecast")
    action = {
        "description": "The weather in a city.",
        "query": "select forecast from forecasts where city = :city",
        "effect": "read",
        "params": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    }
    config = {
        "admin": {"key": ADMIN_KEY},
        "connectors": {"station": {"type": "sql", "url": "sqlite:///weather.db", "actions": {"weather": action}}},
        "agents": {"forecaster": {"key": KEY, "allow": ["weather"]}},
    }

    async with gateway_process(config, tmp_path) as served, Seam({"providers": {"local": local_provider}}) as seam:
        agent = Agent(seam, reach=served.reach, model="local/smol", temperature=0, max_tokens=60, max_steps=3)
        run = agent.stream("Weather in Paris?", messages=[*example("Rome", "sunny"), *example("Oslo", "snowy")])
        events = [event async for event in run]
        done, outcomes = events[-1], [event for event in events if event.type == "tool_result"]
        assert [(outcome.name, outcome.is_error) for outcome in outcomes] == [("weather", False)], done
        [record] = await served.records(outcomes[0].request_id)

    assert (record["action"], record["agent"]) == ("weather", "forecaster")
    assert done.reason == "stop"
    assert "foggy" in done.text  # only the database knows this
