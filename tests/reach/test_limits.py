import asyncio
import time
from collections import Counter

import pytest

from seamreach import Reach, ReachError
from tests.support.clock import on_fake_clock
from tests.support.downstream import Answer, downstream, until
from tests.support.gateway import crm_config, gateway_process, refusal, running_gateway
from tests.support.ports import free_port

CONTACT = {"id": "C-1"}
OTHER_KEY = "other-key-0123456789"
OTHER = {"agents": {"other": {"key": OTHER_KEY, "allow": ["crm.*"], "identities": {"crm": "writer"}}}}


def budgeted(**budget):
    return {"agents": {"support": {"budgets": [{"actions": "crm.*", "per": "month", **budget}]}}}


def connector(**settings):
    return {"connectors": {"crm": settings}}


async def outcome(reach, **options):
    try:
        await reach.invoke("crm.contact.read", CONTACT, **options)
    except ReachError as error:
        return error.code
    return "ok"


async def test_3000_calls_at_once_on_a_budget_of_1000_admit_exactly_1000(tmp_path):
    async with downstream() as system:
        config = crm_config(system.url, budgeted(calls=1000, burst=1000), connector(timeout_ms=60_000))
        async with Reach.local(config, agent="support", data=tmp_path) as reach:
            outcomes = Counter(await asyncio.gather(*(outcome(reach) for _ in range(3000))))
    assert (outcomes, len(system.requests)) == ({"ok": 1000, "budget_exhausted": 2000}, 1000)


@pytest.mark.parametrize("size", [100, pytest.param(1000, marks=pytest.mark.drill)])
async def test_a_killed_gateway_never_overspends(tmp_path, size):
    async with downstream() as system:
        config = crm_config(system.url, budgeted(calls=size, burst=size))
        for kill_at in (size // 3, None):
            async with gateway_process(config, tmp_path) as served:

                async def caller(reach=served.reach):
                    return [await outcome(reach) for _ in range(size * 3 // 20)]

                calls = asyncio.gather(*(caller() for _ in range(20)))
                if kill_at:
                    await until(lambda kill_at=kill_at: len(system.requests) >= kill_at)
                    served.process.kill()
                outcomes = await calls
    assert size * 0.7 <= len(system.requests) <= size
    assert outcomes[0][-1] == "budget_exhausted"


@on_fake_clock
async def test_a_refusal_says_what_remains_and_the_client_can_wait_for_it(tmp_path):
    async with downstream() as system:
        config = crm_config(system.url, budgeted(calls=2, per="minute"))
        async with running_gateway(config, tmp_path) as served:
            assert [await outcome(served.reach) for _ in range(2)] == ["ok", "ok"]
            error = await refusal(served.reach.invoke("crm.contact.read", CONTACT, wait=5))
            assert (error.code, error.details["remaining"]) == ("budget_exhausted", 0)
            assert 59_000 < error.retry_after_ms <= 60_000
            started = time.monotonic()
            assert await asyncio.gather(*(outcome(served.reach, wait=600) for _ in range(5))) == ["ok"] * 5
            assert 170 < time.monotonic() - started < 190


async def test_a_call_that_was_never_sent_uses_no_budget(tmp_path):
    config = crm_config(f"http://127.0.0.1:{free_port()}", budgeted(calls=1), connector(retries=0))
    async with Reach.local(config, agent="support", data=tmp_path) as reach:
        assert [await outcome(reach) for _ in range(3)] == ["upstream_failed"] * 3
        assert (await reach.invoke("crm.contact.read", CONTACT, dry_run=True))["allowed"]


async def test_dollars_count_an_actions_price_for_each_user_and_refuse_an_unpriced_one(tmp_path):
    async with downstream() as system:
        priced = connector(actions={"crm.contact.read": {"price_usd": 0.4}})
        config = crm_config(system.url, priced, budgeted(usd=1, each="user"))
        async with Reach.local(config, agent="support", data=tmp_path) as reach:
            outcomes = [await outcome(reach, user_stamp=user) for user in "aaab"]
            assert outcomes == ["ok", "ok", "budget_exhausted", "ok"]
            assert "crm.ticket.create.price_usd" in (await refusal(reach.invoke("crm.ticket.create"))).message


@on_fake_clock
async def test_a_rate_refuses_at_once_and_waiting_callers_queue_without_a_stampede(tmp_path):
    async with (
        downstream() as system,
        running_gateway(crm_config(system.url, connector(rate={"calls": 5})), tmp_path) as served,
    ):
        assert Counter([await outcome(served.reach) for _ in range(8)]) == {"ok": 5, "rate_limited": 3}
        started = time.monotonic()
        waiting = (outcome(served.reach, wait=60, trace_id="queued") for _ in range(50))
        assert set(await asyncio.gather(*waiting)) == {"ok"}
        assert time.monotonic() - started == pytest.approx(10, abs=1)
        assert len(await served.gateway.records("queued")) < 200


@on_fake_clock
async def test_one_agents_flood_does_not_starve_another(tmp_path):
    async with downstream() as system:
        system.default = Answer({}, delay_s=1)
        config = crm_config(system.url, OTHER, connector(max_concurrency=4, max_queue=50))
        async with running_gateway(config, tmp_path) as served, Reach(served.url, key=OTHER_KEY) as other:
            flood = asyncio.gather(*(outcome(served.reach) for _ in range(200)))
            await asyncio.sleep(0.01)
            for _ in range(4):
                started = time.monotonic()
                assert (await outcome(other), system.running <= 4) == ("ok", True)
                assert time.monotonic() - started < 2.1
            assert set(await flood) == {"ok", "overloaded", "deadline_exceeded"}
            assert await outcome(other) == "ok"  # running out of time in the queue is no fault of the system's
