import pytest

from seamreach import Reach
from tests.support.downstream import Answer, downstream
from tests.support.gateway import ADMIN_KEY, KEY, TOKEN, crm_config, refusal, running_gateway
from tests.support.ports import free_port

OTHER_KEY = "other-key-0123456789"
READ = {"action": "crm.contact.read", "params": {"id": "C-1"}, "request_id": "r/1"}


@pytest.fixture
async def crm():
    async with downstream() as system:
        yield system


@pytest.fixture
async def served(crm, tmp_path):
    async with running_gateway(crm_config(crm.url, {"agents": {"other": {"key": OTHER_KEY}}}), tmp_path) as served:
        yield served


async def test_a_call_is_answered_and_recorded_for_its_caller_and_operators(served):
    answer = await served.request("/v1/invoke", READ | {"context": {"trace_id": "t-1", "user_stamp": "weekly"}})
    assert answer == (200, {"request_id": "r/1", "ok": True, "data": {"ok": True}})
    [record] = await served.records("r/1")
    facts = {"agent": "support", "tenant": "default", "identity": "writer", "params": {"id": "C-1"}, "outcome": "ok"}
    assert record.items() >= (facts | {"user_stamp": "weekly", "upstream_status": 200}).items()
    assert [step["stage"] for step in record["decisions"]] == ["grant", "identity", "params", "deadline"]
    assert len(record["attempts"]) == 1
    assert await served.request("/admin/traces/t-1", key=ADMIN_KEY) == (200, [record])
    assert await served.request("/v1/calls/r%2F1") == (200, record)
    for path, key, status in [("/v1/calls/r%2F1", OTHER_KEY, 404), ("/admin/calls/r%2F1", KEY, 403),
                              ("/admin/calls/r%2F1", None, 401), ("/v1/actions", None, 401),
                              ("/v1/invoke", KEY, 405), ("/healthz", None, 200), ("/readyz", None, 200)]:  # fmt: skip
        assert (await served.request(path, key=key))[0] == status


async def test_each_refusal_has_its_status_and_one_record_and_sends_nothing(served, crm):
    cases = [
        ({}, None, 401, "unauthenticated"),
        ({}, ADMIN_KEY, 401, "unauthenticated"),
        ({}, OTHER_KEY, 403, "denied"),
        ({"agent_id": "other"}, KEY, 403, "denied"),
        ({"tenant": "other"}, KEY, 403, "denied"),
        ({"action": "crm.contact.reed"}, KEY, 404, "action_not_found"),
        ({"params": {"id": "C-1", "extra": 1}}, KEY, 422, "invalid_params"),
        ({"context": {"deadline": 1}}, KEY, 400, "invalid_request"),
        ({"context": {"trace_id": "a\n"}}, KEY, 400, "invalid_request"),
    ]
    for number, (change, key, status, code) in enumerate(cases):
        got, answer = await served.request("/v1/invoke", READ | change | {"request_id": str(number)}, key=key)
        assert (got, answer["ok"], answer["error"]["code"]) == (status, False, code)
        assert [record["outcome"] for record in await served.records(str(number))] == [code]
    assert not crm.requests


async def test_an_idempotency_key_is_the_request_id_of_a_call_that_has_none(served, crm):
    async def post(path, body, key):
        headers = {"Authorization": f"Bearer {KEY}", "Idempotency-Key": key}
        async with served.http.post(served.url + path, json=body, headers=headers) as response:
            return response.status, (await response.json())["request_id"]

    write = {"action": "crm.ticket.create", "params": {"title": "Late"}}
    assert [await post("/v1/invoke", write, key) for key in ('"k-1"', "k-1")] == [(200, "k-1")] * 2
    batch = {"calls": [{"id": "a", "action": "crm.ticket.create", "params": {"title": "Lost"}}]}
    assert [await post("/v1/batch", batch, "k-2") for _ in range(2)] == [(200, "k-2")] * 2
    assert (await post("/v1/invoke", write, "k" * 257))[0] == 400
    assert len(crm.requests) == 2
    assert await post("/v1/invoke", READ, "k-3") == (200, "r/1")


async def test_malformed_deep_and_huge_bodies_are_refused(served):
    def nested(depth):
        return b'{"action": "crm.ticket.create", "params": {"a": %s}}' % (b"[" * depth + b"]" * depth)

    for body, status in [(b"", 400), (b"[]", 400), (b'{"action": "\xff"}', 400), (nested(63), 200), (nested(64), 400),
                         (nested(100_000), 400), (nested(2_200_000), 413)]:  # fmt: skip
        assert (await served.request("/v1/invoke", body))[0] == status


async def test_no_secret_reaches_a_record(served, crm):
    crm.script(Answer({"seen": TOKEN}, 400))
    await served.invoke("crm.ticket.create", {"note": f"{KEY} {TOKEN}", "more": "x" * 50_000}, request_id="r")
    [record] = await served.records("r")
    assert "0123456789" not in str(record)
    assert record["params"]["truncated"] is True


async def test_the_client_raises_the_gateways_error_whole(served, crm):
    crm.script(Answer({"why": "slow down"}, 429, {"Retry-After": "20"}))
    error = await refusal(served.reach.invoke("crm.contact.read", {"id": "C-1"}, request_id="r"))
    assert (error.code, error.upstream_status, error.retry_after_ms) == ("upstream_rejected", 429, 20_000)
    assert (error.request_id, error.retryable, "slow down" in error.message) == ("r", True, True)


async def test_the_client_tells_a_lost_answer_from_an_absent_gateway(crm):
    crm.script(Answer(reset=True))
    for url, code in [(crm.url, "outcome_unknown"), (f"http://127.0.0.1:{free_port()}", "degraded")]:
        async with Reach(url, key=KEY) as reach:
            error = await refusal(reach.invoke("crm.ticket.create"))
        assert (error.code, error.retryable, bool(error.request_id)) == (code, code == "degraded", True)
