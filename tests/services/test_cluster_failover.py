"""The states that a failover of PostgreSQL passes through."""

import asyncio

import pytest

from tests.connectors.service.running import until
from tests.support.databases import postgres, postgres_server  # noqa: F401
from tests.support.downstream import downstream
from tests.support.gateway import crm_config, running_gateway

pytestmark = pytest.mark.services


@pytest.fixture
async def write(postgres, tmp_path):  # noqa: F811
    """Sends one write, and returns its outcome and how many times the system has been called."""
    settings = {"cluster": {"postgres": postgres.url}}
    async with downstream() as system, running_gateway(crm_config(system.url, settings), tmp_path) as served:

        async def write(number=0):
            _, answer = await served.invoke("crm.ticket.create", {"n": number}, request_id=f"w-{number}")
            return "ok" if answer["ok"] else answer["error"]["code"], len(system.requests)

        yield write


async def until_it_runs_once(write):
    async def ran():
        return await write() == ("ok", 1)

    await until(ran)


async def test_connections_to_a_read_only_server_are_given_up(write, postgres, postgres_server):  # noqa: F811
    # The setting holds only for new sessions, as does an address that has moved to another server.
    await postgres_server.run(
        f"alter database {postgres.name} set default_transaction_read_only = on",
        f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = '{postgres.name}'",
    )
    assert set(await asyncio.gather(*map(write, range(30)))) == {("overloaded", 0)}
    await postgres_server.run(f"alter database {postgres.name} reset all")
    await until_it_runs_once(write)
    assert {outcome for outcome, _ in await asyncio.gather(*map(write, range(1, 30)))} == {"ok"}


async def test_no_write_is_sent_until_the_standby_has_its_claim(write, postgres):  # noqa: F811
    async def is_waiting():
        return await postgres.run("select 1 from pg_stat_activity where wait_event = 'SyncRep'")

    await postgres.run("alter system set synchronous_standby_names = 'absent'", "select pg_reload_conf()")
    try:
        await until(is_waiting)
        assert await write() == ("overloaded", 0)
    finally:
        await postgres.run("alter system reset synchronous_standby_names", "select pg_reload_conf()")
    await until_it_runs_once(write)
