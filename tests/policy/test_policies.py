import json
from contextlib import asynccontextmanager
from datetime import datetime

import pytest

from seamreach.core.config import parse
from seamreach.core.errors import ConfigError
from seamreach.governance.access.policies import PolicySettings
from seamreach.reach.policy.hours import Hours
from seamreach.reach.policy.values import AllowedValues
from tests.support.downstream import Answer, downstream
from tests.support.gateway import crm_config, running_gateway

READ, CREATE, PHONE = "crm.contact.read", "crm.ticket.create", "555-0100-77"


@asynccontextmanager
async def governed(folder, **policy):
    async with downstream() as crm:
        config = crm_config(crm.url, {"agents": {"support": {"policies": [policy]}}})
        async with running_gateway(config, folder) as served:
            yield crm, served


@pytest.mark.parametrize(
    ("hours", "zone", "now", "closed_for_s"),
    [
        ("09:00-18:00", "Asia/Shanghai", "2027-01-04T01:00Z", None),
        ("09:00-18:00", "Asia/Shanghai", "2027-01-04T10:00Z", 15 * 3600),
        ("22:00-06:00", "UTC", "2027-01-04T05:59Z", None),
        ("22:00-06:00", "UTC", "2027-01-04T06:00Z", 16 * 3600),
        ("9:00 – 24:00", "Europe/Berlin", "2027-03-27T23:00Z", 8 * 3600),
    ],
)
def test_hours_follow_the_clock_of_their_zone(hours, zone, now, closed_for_s):
    policy = parse({"hours": hours, "timezone": zone}, PolicySettings)
    assert Hours(policy).closed_for_s(datetime.fromisoformat(now).timestamp()) == closed_for_s


@pytest.mark.parametrize("policy", [{"hours": "9-5"}, {"timezone": "Shanghai"}, {"sensitive": {"mask": "a.b"}}])
def test_a_policy_that_cannot_work_is_a_config_error(policy):
    with pytest.raises(ConfigError):
        parse(policy, PolicySettings)


@pytest.mark.parametrize(
    ("allowed", "good", "bad"),
    [
        (["eu", "us-*"], [{"b": "eu"}, {"b": ["us-1", "eu"]}], [{}, {"b": []}, {"b": "eu", "B": "cn"}, {"b": {}}]),
        ([1, None], [{"b": 1.0}, {}], [{"b": True}, {"b": "1"}]),
        ({"max": 100}, [[{"b": 100}]], [{"b": "5"}, [{"b": 1}, {"b": 101}]]),
    ],
)
def test_every_value_at_a_path_must_be_allowed(allowed, good, bad):
    values = AllowedValues("a.b", parse({"values": {"a.b": allowed}}, PolicySettings).values["a.b"])
    assert [values.admit({"a": value}) for value in good + bad] == [True] * len(good) + [False] * len(bad)


async def test_masked_fields_reach_the_system_but_no_result_error_or_table(tmp_path):
    async with governed(tmp_path, sensitive={"mask": "phone_number"}) as (crm, served):
        table = {"columns": ["id", "c.PHONE_NUMBER"], "rows": [[1, PHONE]]}
        crm.script(Answer({"a": [{"phoneNumber": PHONE}], "t": table, "j": json.dumps({"phone_number": PHONE})}))
        crm.script(Answer({"phone_number": PHONE}, status=400), Answer(f"{PHONE} is busy", status=500))
        answers = [await served.invoke(CREATE, {"to": [{"phone_number": PHONE}]}) for _ in range(3)]
        assert answers[0][1]["data"]["t"]["rows"] == [[1, "[masked]"]]
        assert PHONE not in str(answers) and PHONE in crm.requests[0].body.decode()
        await served.invoke("crm.misspelt", {"phone_number": PHONE})
        assert (await served.invoke(CREATE, {"phone_number": "[masked]"}))[0] == 403
        resources = served.gateway.resources
        await resources.audit.flush()
        assert PHONE not in str([await resources.store.fetch(f"SELECT * FROM {name}") for name in ("calls", "writes")])


async def test_refused_fields_and_large_results_are_withheld(tmp_path):
    async with governed(tmp_path, sensitive={"refuse": "ssn"}, max_result_bytes=50) as (crm, served):
        assert (await served.invoke(CREATE, {"a": [{"SSN": "1"}]}))[0] == 403
        assert not crm.requests
        crm.script(Answer([{"ssn": "1"}]), Answer(["x" * 50]), Answer({"ssn": "1"}))
        assert [(await served.invoke(READ, {"id": "1"}))[0] for _ in range(2)] == [403, 413]
        assert (await served.reach.invoke(CREATE))["truncated"]


async def test_a_fixed_parameter_is_sent_but_neither_shown_nor_settable(tmp_path):
    async with governed(tmp_path, actions=READ, fixed={"id": "C-9"}) as (crm, served):
        [schema] = [action.params for action in await served.reach.actions() if action.name == READ]
        assert (schema["properties"], schema["required"]) == ({}, [])
        assert (await served.invoke(READ, {"id": "C-1"}))[0] == 403
        await served.invoke(READ, request_id="r")
        assert [request.target for request in crm.requests] == ["/contacts/C-9"]
        assert "C-9" not in str(await served.request("/v1/calls/r"))


async def test_a_dry_run_reports_each_decision_and_changes_nothing(tmp_path):
    async with governed(tmp_path, actions=CREATE, values={"n": 1}, approval=True) as (crm, served):
        calls = [(READ, {"id": "1"}), (CREATE, {"n": 2}), (CREATE, {"n": 1})]
        reports = [(await served.invoke(*call, request_id="r", context={"dry_run": True}))[1]["data"] for call in calls]
        assert [report["allowed"] for report in reports] == [True, False, False]
        assert [report["decisions"][-1]["stage"] for report in reports[1:]] == ["policy", "approval"]
        assert {record["outcome"] for record in await served.records("r")} == {"dry_run"}
        assert not crm.requests
        assert not await served.gateway.resources.store.fetch("SELECT id FROM approvals UNION SELECT id FROM writes")
