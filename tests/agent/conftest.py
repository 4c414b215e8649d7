import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from seamreach import Agent, Reach, Seam
from seamreach.runtime.gateway import Gateway
from seamreach.server.run import serving
from seamreach.testing import Call, Say, ScriptedProvider
from tests.support.gateway import ADMIN_KEY, KEY


@pytest.fixture
async def scripted():
    """Makes an agent whose model follows a script, and gives it with its provider."""
    async with AsyncExitStack() as stack:

        async def make(script, *, protocol="openai-chat", **options):
            provider = await stack.enter_async_context(ScriptedProvider(script))
            seam = await stack.enter_async_context(Seam({"providers": {"test": provider.config(protocol)}}))
            return Agent(seam, model="test/model", **options), provider

        yield make


@pytest.fixture
def call(scripted):
    """Has a model make one call to a function, and gives the outcome and the tool that the model saw."""

    async def run(function, name, arguments, **options):
        agent, provider = await scripted([Say(calls=[Call(name, arguments)]), "Done."], tools=[function])
        events = [event async for event in agent.stream("Go.", **options)]
        assert events[-1].text == "Done."
        [outcome] = [event for event in events if event.type == "tool_result"]
        return outcome, provider.requests[0].request.tools[0]

    return run


@pytest.fixture
def notes(tmp_path):
    with closing(sqlite3.connect(tmp_path / "notes.db")) as database:
        database.execute("create table notes (text)")
        yield lambda: [text for (text,) in database.execute("select text from notes")]


@pytest.fixture
async def gateway(tmp_path, notes, policies):
    text = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    actions = {
        "notes.add": {"description": "Keep a note.", "query": "insert into notes values (:text)", "params": text},
        "notes.count": {"query": "select count(*) from notes", "effect": "read"},
        "notes.clear": {"query": "delete from notes"},
    }
    config = {
        "connectors": {"notes": {"type": "sql", "url": f"sqlite:///{tmp_path}/notes.db", "actions": actions}},
        "admin": {"key": ADMIN_KEY},
        "agents": {"clerk": {"key": KEY, "allow": ["notes.add", "notes.count"], "policies": policies}},
    }
    async with Gateway(config, data=tmp_path / "data") as gateway:
        yield gateway


@pytest.fixture
def policies():
    return []


@pytest.fixture
async def gateway_url(gateway):
    async with serving(gateway, host="127.0.0.1", port=0) as url:
        yield url


@pytest.fixture
async def reach(gateway_url):
    async with Reach(gateway_url, key=KEY) as reach:
        yield reach
