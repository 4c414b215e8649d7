import asyncio
from contextlib import asynccontextmanager

from tests.support.clock import on_fake_clock
from tests.support.downstream import Answer, downstream
from tests.support.gateway import crm_config, running_gateway

OTHER_KEY = "other-key-0123456789"
CACHED = {
    "connectors": {
        "crm": {
            "identities": {"reader": {"bearer": "other-token"}},
            "actions": {"crm.contact.read": {"cache_ms": 5000}},
        }
    },
    "agents": {"other": {"key": OTHER_KEY, "allow": ["crm.*"], "identities": {"crm": "reader"}}},
}


@asynccontextmanager
async def counting(folder, *overlays):
    """Gives a function that reads a contact, and returns which of the system's answers it got."""
    async with downstream() as system, running_gateway(crm_config(system.url, *overlays), folder) as served:
        system.default = lambda request: Answer(len(system.requests))

        async def read(contact="C-1", **envelope):
            return (await served.invoke("crm.contact.read", {"id": contact}, **envelope))[1].get("data")

        yield read, served, system


async def test_it_is_off_by_default(tmp_path):
    async with counting(tmp_path) as (read, _, _):
        assert [await read(), await read()] == [1, 2]


@on_fake_clock
async def test_a_read_is_reused_until_it_expires(tmp_path):
    async with counting(tmp_path, CACHED) as (read, _, _):
        assert [await read(), await read(), await read("C-2")] == [1, 1, 2]
        await asyncio.sleep(6)
        assert await read() == 3


async def test_no_other_identity_or_user_sees_it(tmp_path):
    async with counting(tmp_path, CACHED) as (read, _, _):
        assert [await read(), await read(key=OTHER_KEY), await read(context={"user_stamp": "u"})] == [1, 2, 3]


async def test_a_write_forgets_it_and_a_failure_is_not_kept(tmp_path):
    async with counting(tmp_path, CACHED) as (read, served, system):
        system.script(Answer(status=404))
        assert [await read(), await read(), await read()] == [None, 2, 2]
        await served.reach.invoke("crm.ticket.create")
        assert await read() == 4


@on_fake_clock
async def test_a_dry_run_sees_what_is_cached(tmp_path):
    async with counting(tmp_path, CACHED) as (read, _, _):
        await read()
        report = await read(context={"dry_run": True})
    assert [(step["stage"], step["verdict"]) for step in report["decisions"]][-1] == ("cache", "hit")
