import json
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec import UNSET

from seamreach import ConfigError, Reach
from seamreach.core.config import Patterns
from seamreach.runtime.replay import differences
from tests.support.cli import seamreach
from tests.support.gateway import TOKEN, crm_config, refusal

SAMPLE = Path(__file__).with_name("sample.jsonl")
POLICY = {"agents": {"support": {"policies": {"sensitive": {"mask": "phone"}}}}}


class Crm:
    def __init__(self):
        self.contact, self.tickets, self.reads = {"owner": {"id": 7}, "phone": "555-0100"}, [], 0

    async def read(self, request):
        self.reads += 1
        if request.match_info["id"] == "gone":
            raise web.HTTPNotFound
        return web.json_response(self.contact | {"seen": self.reads, "echo": request.headers["Authorization"]})

    async def create(self, request):
        self.tickets.append(await request.json())
        return web.json_response({"created": True})


@pytest.fixture
async def crm():
    app, system = web.Application(), Crm()
    app.add_routes([web.get("/contacts/{id}", system.read), web.post("/tickets", system.create)])
    async with TestServer(app, host="127.0.0.1") as server:
        system.url = str(server.make_url(""))
        yield system


async def record(crm, folder, setting=True):
    config = folder / "seamreach.yaml"
    config.write_text(json.dumps(crm_config(crm.url, POLICY, {"connectors": {"crm": {"record": setting}}})))
    async with Reach.local(config, agent="support") as reach:
        await reach.invoke("crm.contact.read", {"id": "C-1"})
        await reach.invoke("crm.contact.read", {"id": "C-1"}, dry_run=True)
        await refusal(reach.invoke("crm.contact.read", {"id": "gone"}))
        await reach.invoke("crm.ticket.create", {"title": "Late"})
        await reach.invoke("crm.ticket.create", {"phone": "555-0199"})
    return folder / ".seamreach" / "snapshots"


def calls_in(folder):
    lines = [json.loads(line) for file in folder.rglob("*.jsonl") for line in file.read_text().splitlines()]
    return [line for line in lines if line["type"] == "call"]


def stand_in(path, **settings):
    return {
        "connectors": {"crm": {"type": "snapshots", "path": str(path), **settings}},
        "agents": {"a": {"allow": "*"}},
    }


async def test_snapshots_are_private_and_hold_no_secret_or_sensitive_field(crm, tmp_path):
    folder = await record(crm, tmp_path, {"mask": "owner"})
    [file] = folder.glob("crm/*.jsonl")
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert not [text for text in (TOKEN, "555-0100", "555-0199") if text in file.read_text()]
    read, refused, _, written = calls_in(folder)
    assert read["result"] == {"owner": "[masked]", "phone": "[masked]", "seen": 1, "echo": "Bearer [redacted]"}
    assert (refused["error"]["code"], written["params"]) == ("upstream_rejected", {"phone": "[masked]"})


async def test_a_field_that_only_others_are_kept_from_is_masked_too(crm, tmp_path):
    others = {"roles": {"intern": {"policies": {"actions": "crm.contact.*", "sensitive": {"refuse": "phone"}}}}}
    config = crm_config(crm.url, others, {"connectors": {"crm": {"record": True}}})
    async with Reach.local(config, agent="support", data=tmp_path) as reach:
        assert (await reach.invoke("crm.contact.read", {"id": "C-1"}))["phone"] == "555-0100"
    assert [call["result"]["phone"] for call in calls_in(tmp_path)] == ["[masked]"]


@pytest.mark.parametrize(
    ("setting", "count"), [(False, 0), ({"share": 0}, 0), ({"actions": "crm.ticket.*"}, 2), ({"max_bytes": 50}, 0)]
)
async def test_only_what_is_asked_for_and_fits_is_recorded(crm, tmp_path, setting, count):
    assert len(calls_in(await record(crm, tmp_path, setting))) == count


async def test_a_folder_that_cannot_be_written_fails_no_call(crm, tmp_path, caplog):
    await record(crm, tmp_path, {"to": "seamreach.yaml"})
    assert len(crm.tickets) == 2
    assert "snapshots cannot be written" in caplog.text


async def test_replay_shows_what_changed_and_sends_writes_only_when_told(crm, tmp_path):
    folder = await record(crm, tmp_path)
    same = await seamreach("replay", folder, "--ignore", "seen", cwd=tmp_path)
    assert (same.code, same.out.splitlines()[0], len(crm.tickets)) == (0, "2 same, 0 different, 2 skipped", 2), same

    crm.contact = {"owner": {"id": "7"}, "phone": "555-0111", "extra": {"phone": "555-0122"}}
    changed = await seamreach("replay", folder, "--ignore", "seen", "--writes", "--json", cwd=tmp_path)
    report = json.loads(changed.out)
    assert (changed.code, report["same"], report["different"], report["skipped"]) == (1, 2, 1, 1)
    assert report["calls"][0]["differences"] == [
        {"path": "owner.id", "recorded": 7, "now": "7"},
        {"path": "extra", "now": {"phone": "[masked]"}},
    ]
    assert crm.tickets[2:] == [{"title": "Late"}]
    assert len(calls_in(folder)) == 4


async def test_a_recorded_read_that_is_now_a_write_is_not_sent_and_that_is_no_pass(crm, tmp_path):
    config = crm_config(crm.url, {"connectors": {"crm": {"actions": {"crm.contact.read": {"effect": "write"}}}}})
    (tmp_path / "seamreach.yaml").write_text(json.dumps(config))
    (await seamreach("replay", SAMPLE, cwd=tmp_path)).assert_refused("nothing was checked")
    assert crm.reads == 0


async def test_recorded_calls_serve_as_a_stand_in(crm, tmp_path):
    folder = await record(crm, tmp_path)
    async with Reach.local(stand_in(folder), agent="a", data=tmp_path / "offline") as reach:
        assert (await reach.invoke("crm.contact.read", {"id": "C-1"}))["owner"] == {"id": 7}
        assert await reach.invoke("crm.ticket.create", {"phone": "555-0142"}) == {"created": True}
        assert "no snapshot" in (await refusal(reach.invoke("crm.ticket.create", {"title": "Other"}))).message
    assert (crm.reads, len(crm.tickets)) == (2, 2)


@pytest.mark.parametrize("saved", [lambda data: data, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n")])
async def test_the_sample_of_version_1_opens(tmp_path, saved):
    (file := tmp_path / "sample.jsonl").write_bytes(saved(SAMPLE.read_bytes()))
    async with Reach.local(stand_in(file), agent="a", data=tmp_path) as reach:
        [action] = await reach.actions()
        assert (action.effect, action.description, action.params["required"]) == (
            "read",
            "Look up one contact.",
            ["id"],
        )
        assert (await reach.invoke("crm.contact.read", {"id": "C-1"}))["name"] == "Müller 贸易 Ltd"
        assert (await refusal(reach.invoke("crm.contact.read", {"id": "C-2"}))).message == "crm has no such contact."


@pytest.mark.parametrize(("line", "problem"), [('{"version": 2}', "is of version 2"), ('{"vers', "is not a snapshot")])
async def test_a_bad_line_is_named(tmp_path, line, problem):
    (file := tmp_path / "bad.jsonl").write_bytes(SAMPLE.read_bytes() + line.encode())
    with pytest.raises(ConfigError, match=f"bad.jsonl:4 {problem}"):
        await Reach.local(stand_in(file), agent="a", data=tmp_path).actions()


async def test_an_empty_file_is_no_stand_in(tmp_path):
    (file := tmp_path / "empty.jsonl").touch()
    with pytest.raises(ConfigError, match="no call in these snapshots"):
        await Reach.local(stand_in(file), agent="a", data=tmp_path).actions()


@pytest.mark.parametrize(
    ("recorded", "now", "ignore", "expected"),
    [
        ({"a": 1, "b": 2}, {"b": 2.0, "a": 1}, [], []),
        ({"a": 1}, {"a": True}, [], [("a", 1, True)]),
        ({"a": None}, {}, [], [("a", None, UNSET)]),
        ([1], [1, 2], [], [("1", UNSET, 2)]),
        ({"id": 1, "items": [{"id": 1}]}, {"id": 2, "items": [{"id": 2}]}, ["items.*.id"], [("id", 1, 2)]),
        ({"x": [{"created_at": 1}]}, {"x": [{}]}, ["*_at"], []),
        (
            {"columns": ["n", "at"], "rows": [[1, 1]]},
            {"columns": ["n", "at"], "rows": [[2, 2]]},
            ["at"],
            [("rows.0.n", 1, 2)],
        ),
    ],
)
def test_differences_are_found_by_path(recorded, now, ignore, expected):
    found = differences(recorded, now, ignoring=Patterns(ignore))
    assert [(each.path, each.recorded, each.now) for each in found] == expected
