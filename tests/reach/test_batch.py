import pytest

from seamreach import Reach, ReachError
from tests.support.downstream import RESET, Answer, downstream
from tests.support.gateway import crm_config, refusal, running_gateway

READ = {"id": "who", "action": "crm.contact.read", "params": {"id": "C-1"}}
CREATE = {"id": "ticket", "action": "crm.ticket.create", "params": {"for": [{"$from": "who/owners/0/a~1b"}]}}
AFTER = {"id": "check", "action": "crm.contact.read", "params": {"id": "C-2"}, "after": ["ticket"]}


@pytest.fixture
async def system():
    async with downstream() as system:
        system.default = Answer({"owners": [{"a/b": 7}]})
        yield system


@pytest.fixture(params=["remote", "local"])
async def reach(request, system, tmp_path):
    if request.param == "remote":
        async with running_gateway(crm_config(system.url), tmp_path) as served:
            yield served.reach
    else:
        async with Reach.local(crm_config(system.url), agent="support", data=tmp_path) as local:
            yield local


def codes(results):
    return {name: result.code if isinstance(result, ReachError) else "ok" for name, result in results.items()}


async def test_results_flow_into_later_calls_and_a_repeated_batch_repeats_no_write(reach, system):
    for _ in range(2):
        results = await reach.batch([AFTER, CREATE, READ], request_id="b-1")
        assert codes(results) == dict.fromkeys(["check", "ticket", "who"], "ok")
    assert [request.method for request in system.requests] == ["GET", "POST", "GET", "GET", "GET"]
    assert system.requests[1].json == {"for": [7]}


async def test_what_depends_on_an_unknown_outcome_is_skipped(reach, system):
    system.script(system.default, RESET)
    results = await reach.batch([READ, CREATE, AFTER], request_id="b-1")
    assert codes(results) == {"who": "ok", "ticket": "outcome_unknown", "check": "skipped"}
    assert (results["check"].request_id, len(system.requests)) == ("b-1:check", 2)


async def test_each_call_meets_the_whole_pipeline_on_its_own(reach, system):
    wrong_type = {"id": "typed", "action": "crm.contact.read", "params": {"id": {"$from": "who/owners"}}}
    nowhere = {"id": "lost", "action": "crm.contact.read", "params": {"id": {"$from": "who/nothing"}}}
    results = await reach.batch([READ, wrong_type, nowhere, {"id": "odd", "action": "crm.nope"}])
    assert codes(results) == {
        "who": "ok",
        "typed": "invalid_params",
        "lost": "invalid_params",
        "odd": "action_not_found",
    }


async def test_references_cannot_multiply_a_result_past_the_size_limit(reach, system):
    system.default = Answer({"text": "x" * 900_000})
    many = {"id": "big", "action": "crm.ticket.create", "params": {"all": [{"$from": "who"}] * 400}}
    assert codes(await reach.batch([READ, many]))["big"] == "too_large"


@pytest.mark.parametrize(
    ("calls", "problem"),
    [
        ([READ, READ], "same id"),
        ([CREATE], '"who", which is not in the batch'),
        ([{**READ, "after": ["ticket"]}, CREATE], "wait for each other"),
        ([{**READ, "id": f"c{number}"} for number in range(51)], "length <= 50"),
    ],
)
async def test_a_malformed_batch_sends_nothing(reach, system, calls, problem):
    error = await refusal(reach.batch(calls))
    assert (error.code, problem in error.message, system.requests) == ("invalid_request", True, [])


async def test_the_batchs_id_finds_all_its_records(system, tmp_path):
    async with running_gateway(crm_config(system.url), tmp_path) as served:
        status, answer = await served.request("/v1/batch", {"request_id": "b-1", "calls": [READ, CREATE]})
        assert (status, answer["ok"], answer["results"]["who"]["request_id"]) == (200, True, "b-1:who")
        assert [record.request_id for record in await served.gateway.records("b-1")] == ["b-1:who", "b-1:ticket"]
