"""What must stay apart when several agents use one system."""

import asyncio

import pytest

from tests.support.downstream import HANG, Answer, until
from tests.support.gateway import KEY, TOKEN, crm_config, running_gateway

CREATE, OTHER_TOKEN = "crm.ticket.create", "other-token-0123456789"
AGENTS = {
    "rival": {"key": f"{KEY}-rival", "tenant": "other", "allow": "crm.*", "identities": {"crm": "other"}},
    "unmapped": {"key": f"{KEY}-unmapped", "allow": "crm.*"},
}


@pytest.fixture
async def served(system, tmp_path):
    more = {"agents": AGENTS, "connectors": {"crm": {"identities": {"other": {"bearer": OTHER_TOKEN}}, "retries": 0}}}
    async with running_gateway(crm_config(system.url.replace("127.0.0.1", "localhost"), more), tmp_path) as running:
        yield running


async def test_two_agents_with_one_request_id_share_no_result_key_cookie_or_credential(served, system):
    system.default = lambda _: Answer(len(system.requests), headers={"Set-Cookie": "session=first"})
    answers = [await served.invoke(CREATE, request_id="r", key=key) for key in (KEY, f"{KEY}-rival") * 2]
    assert [answer["data"] for _, answer in answers] == [1, 2, 1, 2]
    first, second = (request.headers for request in system.requests)
    assert (first["Authorization"], second["Authorization"]) == (f"Bearer {TOKEN}", f"Bearer {OTHER_TOKEN}")
    assert first["Idempotency-Key"] != second["Idempotency-Key"]
    assert ("Cookie" in second, KEY in str(second)) == (False, False)


async def test_an_agent_with_no_identity_is_refused_and_recorded_at_every_entry(served, system):
    tool = {"name": "crm_ticket_create", "_meta": {"seamreach/request_id": "by-mcp"}}
    for path, body in {
        "/v1/invoke": {"action": CREATE, "request_id": "by-envelope"},
        "/v1/batch": {"calls": [{"id": "a", "action": CREATE}], "request_id": "by-batch"},
        "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool},
    }.items():
        await served.request(path, body, key=f"{KEY}-unmapped")
    for request_id in ("by-envelope", "by-batch:a", "by-mcp"):
        assert ("unmapped", "denied") in [(each["agent"], each["outcome"]) for each in await served.records(request_id)]
    assert not system.requests


async def test_callers_that_leave_their_trial_calls_do_not_keep_the_breaker_open(served, system):
    def read(**options):
        return served.reach.invoke("crm.contact.read", {"id": "C-1"}, **options)

    system.default = Answer(status=500)
    await asyncio.gather(*(read() for _ in range(5)), return_exceptions=True)
    system.default = HANG
    for _ in range(4):
        trial = asyncio.create_task(read(wait=30))
        await until(lambda: system.running)
        trial.cancel()
        await until(lambda: not system.running)
    system.default = Answer("well")
    assert await read(wait=30) == "well"
