import asyncio
import signal
from collections import Counter

import aiohttp
import psutil

from tests.support.cli import seamreach
from tests.support.downstream import Answer, downstream, until
from tests.support.gateway import KEY, crm_config, gateway_process


async def outcome(served, action="crm.contact.read", **envelope):
    """On a new connection, which any worker may take."""
    envelope = {"action": action, "params": {"id": "C-1"}, **envelope}
    async with aiohttp.request(
        "POST", f"{served.url}/v1/invoke", json=envelope, headers={"x-api-key": KEY}
    ) as response:
        answer = await response.json()
    return "ok" if answer["ok"] else answer["error"]["code"]


def workers_of(served):
    children = psutil.Process(served.process.pid).children()
    return [child for child in children if child.status() != "zombie" and "spawn_main" in " ".join(child.cmdline())]


async def test_workers_share_budgets_claims_and_limits_and_a_dead_one_is_replaced(tmp_path):
    overlay = {
        "agents": {"support": {"budgets": [{"actions": "crm.contact.*", "calls": 100, "per": "month"}]}},
        "connectors": {"crm": {"max_concurrency": 4}},
    }
    async with (
        downstream() as system,
        gateway_process(crm_config(system.url, overlay), tmp_path, "--workers", 2) as served,
    ):
        await asyncio.sleep(0.6)
        peak = []
        system.default = lambda request: peak.append(system.running + 1) or Answer({}, delay_s=0.005)
        assert Counter(await asyncio.gather(*(outcome(served) for _ in range(150))))["ok"] == 100
        await asyncio.gather(*(outcome(served, "crm.ticket.create", request_id="same") for _ in range(20)))
        assert (len(system.requests), max(peak) <= 4) == (101, True)

        killed, survivor = workers_of(served)
        killed.kill()
        assert b"being replaced" in await served.process.stderr.readline()
        await until(lambda: len(workers_of(served)) == 2)
        assert await outcome(served, "crm.ticket.create", request_id="same") == "ok"
        served.process.send_signal(signal.SIGTERM)
        assert (await served.process.wait(), survivor.is_running()) == (0, False)


async def test_workers_end_with_their_supervisor(tmp_path):
    async with gateway_process({}, tmp_path, "--workers", 2) as served:
        workers = workers_of(served)
    await until(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    assert len(workers) == 2


async def test_a_config_that_workers_refuse_is_reported_once(tmp_path):
    (tmp_path / "seamreach.yaml").write_text("agnets: {}")
    (await seamreach("serve", "--port", 0, "--workers", 2, cwd=tmp_path)).assert_refused('Did you mean "agents"')
