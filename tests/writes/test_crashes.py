"""Writes with concurrent duplicates, a failing system and a gateway that is killed at random."""

import asyncio
import random
from collections import Counter, deque

import aiohttp
import pytest

from tests.support.downstream import HANG, RESET, Answer, until
from tests.support.gateway import ADMIN_KEY, crm_config, gateway_process

# Failures must not come in runs, or the breaker would spare the ledger most of the work.
FAULTS = [HANG, RESET, Answer(status=500), *[Answer({"ok": True})] * 47]
REFUSALS = {"degraded", "overloaded", "deadline_exceeded", "rate_limited", "upstream_failed"}


@pytest.mark.parametrize(
    ("count", "kills"), [(150, 1), pytest.param(5_000, 12, marks=[pytest.mark.drill, pytest.mark.timeout(600)])]
)
async def test_no_write_runs_twice_whenever_the_gateway_is_killed(crm, tmp_path, count, kills):
    chance = random.Random(4)
    crm.default = lambda _: chance.choice(FAULTS)
    config = crm_config(crm.url, {"connectors": {"crm": {"timeout_ms": 800}}})
    left, outcomes, acknowledged = deque(range(count)), {}, set()

    async def send(served, number):
        _, answer = await served.invoke("crm.ticket.create", {"n": number}, request_id=f"w{number}")
        outcomes[number] = "ok" if answer["ok"] else answer["error"]["code"]
        if answer["ok"]:
            acknowledged.add(number)

    async def work(served):
        while left:
            number = left.popleft()
            sent = await asyncio.gather(send(served, number), send(served, number), return_exceptions=True)
            if errors := [error for error in sent if error]:
                assert all(isinstance(error, aiohttp.ClientError) for error in errors), errors
                return left.appendleft(number)  # asked again after the restart
        return None

    for kill_at in [*sorted(chance.sample(range(count // 10, count * 9 // 10), kills)), None]:
        async with gateway_process(config, tmp_path) as served:
            workers = asyncio.gather(*(work(served) for _ in range(24)))
            if kill_at is not None:
                await until(lambda: count - len(left) >= kill_at)  # noqa: B023
                served.process.kill()
            await workers
            if kill_at is None:
                async with asyncio.timeout(60):
                    while running := [number for number, outcome in outcomes.items() if outcome == "in_progress"]:
                        for number in running:
                            await send(served, number)
                        await asyncio.sleep(0.2)
                queued, after = set(), ""
                while after is not None:
                    _, page = await served.request(f"/admin/pending?after={after}", key=ADMIN_KEY)
                    queued, after = queued | {item["params"]["n"] for item in page["items"]}, page["next"]

    arrived = Counter(request.json["n"] for request in crm.requests)
    print(f"{kills} kills, {len(arrived)} arrived: {dict(Counter(outcomes.values()))}")
    assert len(outcomes) == count and max(arrived.values()) == 1
    assert acknowledged <= arrived.keys() and len(acknowledged) > count / 2
    rest = {number: outcome for number, outcome in outcomes.items() if number not in acknowledged}
    assert queued == {number for number, outcome in rest.items() if outcome == "outcome_unknown"}
    assert all(rest[number] in REFUSALS and number not in arrived for number in rest.keys() - queued)
