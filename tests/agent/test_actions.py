import sqlite3
from contextlib import closing

import pytest

from seamreach import Reach, SeamreachError
from seamreach.runtime.gateway import Gateway
from seamreach.server.run import serving
from seamreach.testing import Call, Say

KEY = "key-of-the-clerk"
ADD = Call("notes_add", {"text": "hello"}, id="always-the-same")


@pytest.fixture
def notes(tmp_path):
    with closing(sqlite3.connect(tmp_path / "notes.db")) as database:
        database.execute("create table notes (text)")
        yield lambda: [text for (text,) in database.execute("select text from notes")]


@pytest.fixture
async def gateway(tmp_path, notes):
    text = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    actions = {
        "notes.add": {"description": "Keep a note.", "query": "insert into notes values (:text)", "params": text},
        "notes.count": {"query": "select count(*) from notes", "effect": "read"},
        "notes.clear": {"query": "delete from notes"},
    }
    config = {
        "connectors": {"notes": {"type": "sql", "url": f"sqlite:///{tmp_path}/notes.db", "actions": actions}},
        "agents": {"clerk": {"key": KEY, "allow": ["notes.add", "notes.count"]}},
    }
    async with Gateway(config, data=tmp_path / "data") as gateway:
        yield gateway


@pytest.fixture
async def reach(gateway):
    async with serving(gateway, host="127.0.0.1", port=0) as url, Reach(url, key=KEY) as reach:
        yield reach


async def test_granted_actions_are_tools_and_a_run_is_one_trace(scripted, gateway, reach, notes):
    agent, provider = await scripted([Say(calls=[ADD]), Say(calls=[ADD]), "Kept."], reach=reach)
    events = [event async for event in agent.stream("Note it twice.", user_stamp="night-shift")]

    tools = provider.requests[0].request.tools
    assert [(tool.name, tool.parameters["type"]) for tool in tools] == [
        ("notes_add", "object"),
        ("notes_count", "object"),
    ]
    assert notes() == ["hello", "hello"]
    request_ids = [event.request_id for event in events if event.type == "tool_result"]
    records = await gateway.resources.audit.by_trace(events[-1].trace_id)
    assert [(each.request_id, each.user_stamp) for each in records] == [(each, "night-shift") for each in request_ids]
    assert len(set(request_ids)) == 2


async def test_a_refusal_goes_back_to_the_model(scripted, reach, notes):
    calls = [Call("notes_add", {"text": 7}), Call("notes_clear")]
    agent, _ = await scripted([Say(calls=calls), "Sorry."], reach=reach)
    refused, ungranted = [event async for event in agent.stream("Go.") if event.type == "tool_result"]

    assert (refused.is_error, refused.code, ungranted.code, notes()) == (True, "invalid_params", "unknown_tool", [])
    assert "string" in refused.text


async def test_a_function_may_not_share_an_actions_tool_name(scripted, reach):
    def notes_add(): ...

    agent, provider = await scripted([], reach=reach, tools=[notes_add])
    with pytest.raises(SeamreachError, match=r"notes_add and the action notes\.add"):
        await agent.run("Go.")
    assert provider.requests == []
