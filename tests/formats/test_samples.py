"""Files that an earlier seamreach wrote must go on opening. Add samples for a new version, and never edit these."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from seamreach import Agent, Gateway, Reach, ReachError, Seam, SqlSessions, Thinking
from seamreach.reach.snapshots import read_snapshots
from seamreach.server.run import serving

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def project(tmp_path):
    """The samples' config, with the database loaded from its dump, and an empty system behind the actions."""
    (tmp_path / ".seamreach").mkdir()
    with closing(sqlite3.connect(tmp_path / ".seamreach/seamreach.db")) as database:
        database.executescript("PRAGMA synchronous = OFF;" + (SAMPLES / "database-1.sql").read_text("utf-8"))
    (tmp_path / "notes.db").touch()
    return Path(shutil.copy(SAMPLES / "seamreach.yaml", tmp_path))


async def check_the_session(sessions):
    async with Seam() as seam:
        agent = Agent(seam, model="openai/any", sessions=sessions)
        prompt, turn, result, answer = await agent.history("s-1")
    assert (prompt.text, answer.text) == ("List my notes.", "One note: 给 Northwind 打电话.")
    assert turn.content[0] == Thinking("I should look.")
    assert turn.replay_state.blocks[0]["signature"].startswith("scripted-signature")
    assert result.content[0].call_id == turn.content[1].id


async def test_a_session_log_opens(tmp_path):
    shutil.copy(SAMPLES / "session-1.jsonl", tmp_path / "s-1.jsonl")
    await check_the_session(tmp_path)


async def test_a_session_in_the_database_opens(project):
    async with SqlSessions(project.parent / ".seamreach") as sessions:
        await check_the_session(sessions)


async def test_the_databases_records_open(project):
    async with Gateway(project) as gateway:
        store = gateway.services.store
        requests = await store.fetch("SELECT request_id FROM calls")
        assert [len(await gateway.records(request_id)) for (request_id,) in requests] == [1] * 11
        model, *actions = await gateway.records("t-1")
        assert (model.model.answered_by, model.model.output_tokens) == ("scripted/m", 1)
        assert [record.outcome for record in actions] == ["ok", "upstream_rejected", "approval_required"]


async def test_the_databases_keys_and_writes_still_hold(project):
    key = (SAMPLES / "clerk.key").read_text("utf-8")
    async with Gateway(project) as gateway, serving(gateway) as url, Reach(url, key=key) as reach:
        # The system has no such table now, so only the ledger can give this answer.
        assert (await reach.invoke("notes.add", {"text": "Order bolts"}, request_id="add-1"))["rows_affected"] == 1
        with pytest.raises(ReachError, match="request_conflict"):
            await reach.invoke("notes.add", {"text": "Another"}, request_id="add-1")


async def test_the_dump_has_the_tables_of_a_new_database(project, tmp_path):
    """A migration that was edited, not added, would leave existing stores behind."""
    tables = []
    for data in (tmp_path / ".seamreach", tmp_path / "new"):
        async with Gateway(project, data=data) as gateway:
            tables.append(await gateway.services.store.fetch("SELECT name, sql FROM sqlite_master ORDER BY name"))
    assert tables[0] == tables[1]


async def test_snapshots_open_and_stand_in_for_their_system(tmp_path):
    sample = SAMPLES / "snapshot-1.jsonl"
    assert len(list(read_snapshots([sample]))) == 6
    config = {"connectors": {"notes": {"type": "snapshots", "path": str(sample)}}, "agents": {"a": {"allow": ["*"]}}}
    async with Reach.local(config, agent="a", data=tmp_path) as reach:
        assert (await reach.invoke("notes.list"))["rows"] == [[1, "Call Northwind", "[masked]"]]
        assert (await reach.invoke("notes.add", {"text": "Order bolts"}))["rows_affected"] == 1
        with pytest.raises(ReachError, match="UNIQUE"):
            await reach.invoke("notes.add", {"text": "Order bolts"})
