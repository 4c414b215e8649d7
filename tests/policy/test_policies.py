import json
from contextlib import asynccontextmanager
from datetime import datetime
from itertools import product

import msgspec
import pytest

from seamreach import Reach, ReachError
from seamreach.core.config import parse
from seamreach.core.errors import ConfigError
from seamreach.core.exact_json import ExactFloat
from seamreach.governance.access.settings import PolicySettings
from seamreach.reach.connector import BaseConnector
from seamreach.reach.policy.rules import AllowedValues, Hours
from tests.support.cli import seamreach
from tests.support.downstream import Answer, downstream
from tests.support.gateway import crm_config, refusal, running_gateway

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
        ({"max": 100}, [{"b": ExactFloat("99.999999999999999999")}], [{"b": ExactFloat("100.00000000000000001")}]),
        ({"min": 0.1, "max": 0.3}, [{"b": 0.1}, {"b": 0.3}], [{"b": ExactFloat("0.09999999999999999999")}]),
        ([ExactFloat("99999999999999.99")], [{"b": ExactFloat("99999999999999.990")}], [{"b": 99999999999999.98}]),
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
        services = served.gateway.services
        await services.audit.flush()
        assert PHONE not in str([await services.store.fetch(f"SELECT * FROM {name}") for name in ("calls", "writes")])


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
        assert not await served.gateway.services.store.fetch("SELECT id FROM approvals UNION SELECT id FROM writes")


UNREADABLE = [
    '{"phone": "555-0100-77", "score": NaN}',
    '{"name": "a\tb", "\\u0070hone": "555-0100-77"}',
    '{"phone": "555-0100-77"}\n{"phone": "555-0100-77"}',
    '{"a": {"phone": "555-0100-77"}, "a": null}',
    '[{"columns": ["phone"], "rows": [["555-0100-77"], ',
    "Found: {id: 1, phone: '555-0100-77'}",
    "Found: {'phone': '555-0100-77'}",
    'data: {"row": "{\\"phone\\": \\"555-0100-77\\"}"}',
]


@pytest.mark.parametrize("rule", ["mask", "refuse"])
async def test_json_that_cannot_be_searched_is_not_passed_on(tmp_path, rule):
    async with governed(tmp_path, sensitive={rule: "phone"}) as (crm, served):
        for number, text in enumerate(UNREADABLE):
            crm.script(Answer(text.encode(), headers={"Content-Type": "text/plain"}), Answer(text))
            crm.script(Answer({"id": 1, "note": text}))
            read = await refusal(served.reach.invoke(READ, {"id": "1"}))
            written = await served.reach.invoke(CREATE, {"n": number})
            _, nested = await served.invoke(READ, {"id": "1"})
            assert "succeeded" in written["note"] and PHONE not in f"{read} {written} {nested}"
            assert nested["data"]["id"] == 1 if nested["ok"] else rule == "refuse"


@pytest.mark.parametrize(
    ("content_type", "field", "mention"),
    [
        ("text/csv", 'People\nid;"Phone"\n1;5', "id,note\n1,phone"),
        ("application/xml", "<a><c:phone>5</c:phone></a>", "<title>New phones</title>"),
        ("application/xml", '<a phone="5"/>', '<a title="phone"/>'),
        ("application/xml", '<field name="phone">5</field>', '<field name="note">phone</field>'),
        ("application/yaml", "- phone: 5", "note: call by phone"),
        ("application/x-www-form-urlencoded", "a=1&b%5Bphone%5D=5", "by=phone"),
    ],
)
async def test_another_format_is_withheld_only_where_it_has_the_field(tmp_path, content_type, field, mention):
    async with governed(tmp_path, sensitive={"mask": "phone*"}) as (crm, served):
        for text, label in ((field, content_type), (mention, "application/json"), (mention, content_type)):
            crm.script(Answer(text.encode(), headers={"Content-Type": label}))
        for _ in range(2):
            assert "sensitive fields" in (await refusal(served.reach.invoke(READ, {"id": "1"}))).message
        assert await served.reach.invoke(READ, {"id": "1"}) == mention


async def test_a_wrong_or_missing_charset_hides_no_sensitive_name(tmp_path):
    async with governed(tmp_path, sensitive={"mask": "电话"}) as (crm, served):
        for charset, label, status in product(
            ("utf-8", "gbk"),
            ("text/plain", "text/plain; charset=latin1", "application/json", "application/json; charset=gbk"),
            (200, 400),
        ):
            crm.script(Answer(f'{{"电话":"{PHONE}"}}'.encode(charset), status, headers={"Content-Type": label}))
            answer = str(await served.invoke(READ, {"id": "1"}))
            assert PHONE not in answer and ("[masked]" if status == 200 else "withheld") in answer


async def test_masking_changes_nothing_else_and_its_mark_cannot_be_written_back(tmp_path):
    async with governed(tmp_path, sensitive={"mask": "phone"}) as (crm, served):
        texts = ["[urgent] phone me", "Hi {name}, phone: see our site", '{ "v": 1.10, "by": "phone" }']
        body = f'{{"a": {{"phone": "{PHONE}"}}, "a": 99999999999999.99, "t": {json.dumps([*texts, UNREADABLE[0]])}}}'
        crm.script(Answer(body.encode(), headers={"Content-Type": "application/json"}))
        result = await served.reach.invoke(READ, {"id": "1"})
        assert (str(result["a"]), result["t"][:3]) == ("99999999999999.99", texts)
        assert (await served.invoke(CREATE, {"note": result["t"][3]}))[0] == 403


class Leaky(BaseConnector):
    def declare_actions(self):
        return {"own.read": {"effect": "read"}, "own.fail": {"effect": "read"}}

    async def invoke(self, action, params, context):
        repeated = msgspec.Raw(b'{"a": {"phone": "555-0100-77"}, "a": 1}')
        if action == "own.read":
            return repeated
        details = {"rows": ({"phone": PHONE},), "raw": repeated, "why": [f"phone {PHONE} is taken", *UNREADABLE]}
        raise ReachError("upstream_rejected", f'{{"\\u0070hone": "{PHONE}"}}', details=details)


async def test_any_connectors_repeated_keys_and_error_details_are_screened(tmp_path):
    config = {
        "connectors": {"own": {"type": f"{__name__}:Leaky"}},
        "agents": {"a": {"allow": "*", "policies": [{"sensitive": {"mask": "phone"}}]}},
    }
    async with Reach.local(config, agent="a", data=tmp_path) as reach:
        assert await reach.invoke("own.read") == {"a": 1}
        error = await refusal(reach.invoke("own.fail"))
        assert error.details["rows"] == [{"phone": "[masked]"}] and PHONE not in f"{error.message} {error.details}"


async def test_a_snapshot_keeps_no_json_that_its_mask_cannot_search(tmp_path):
    async with downstream() as crm:
        config = crm_config(
            crm.url, {"connectors": {"crm": {"record": {"mask": "phone", "to": str(tmp_path / "kept")}}}}
        )
        async with running_gateway(config, tmp_path) as served:
            for text in UNREADABLE:
                crm.script(Answer(text.encode()))
                await served.invoke(READ, {"id": "1"})
    [kept] = [path.read_text() for path in (tmp_path / "kept").rglob("*.jsonl")]
    assert kept.count("cannot be searched") >= 5 and PHONE not in kept


PRIVATE = {"properties": {"private": {"type": "boolean"}}}


def repositories(url, policy, **other):
    actions = {"git.edit": {"method": "POST", "path": "/", "params": PRIVATE}}
    actions["git.other"] = {"method": "POST", "path": "/"} | other
    return {
        "connectors": {"git": {"type": "http", "base_url": url, "actions": actions}},
        "agents": {"a": {"allow": "*", "policies": [policy]}},
    }


@pytest.mark.parametrize("policy", [{"values": {"private": [True]}}, {"fixed": {"private": True}}])
@pytest.mark.parametrize(
    ("other", "params", "path"),
    [
        ({"params": {"properties": {"body": PRIVATE}}}, {"body": {}}, "body.private"),
        ({"params": {"properties": {"body": PRIVATE}, "additionalProperties": True}}, {"body": {}}, "body.private"),
        (
            {"params": {"properties": {"all": {"items": {"$ref": "#/$defs/R"}}}, "$defs": {"R": {"allOf": [PRIVATE]}}}},
            {},
            "all.private",
        ),
        ({"params": {"properties": {"Private": {}}}}, {}, "Private"),
        ({"body": {"private": "{hidden}"}}, {"hidden": False}, "hidden"),
        ({"body": {"repo": {"private": "{flag}"}}}, {"flag": False}, "flag"),
        ({"path": "/?private={flag}"}, {"flag": False}, "flag"),
        ({"path": "/?repo[private]={flag}"}, {"flag": False}, "flag"),
        ({"params": {"type": "object"}}, {"repo": {"private": False}}, "repo.private"),
        ({"body": "{body}"}, {"body": [{"repo": {"private": False}}]}, "body.repo.private"),
    ],
)
async def test_a_rule_that_misses_its_field_refuses_that_action_only(tmp_path, policy, other, params, path):
    async with (
        downstream() as git,
        Reach.local(repositories(git.url, policy, **other), agent="a", data=tmp_path) as reach,
    ):
        error = await refusal(reach.invoke("git.other", params))
        assert (error.code, git.requests) == ("policy_violation", []) and f'"{path}"' in error.message
        await reach.invoke("git.edit", {"private": True} if "values" in policy else {})
        assert git.requests[0].json == {"private": True}


async def test_check_names_a_path_behind_each_use_of_a_reference(tmp_path):
    repo = {"$ref": "#/$defs/R"}
    params = {"properties": {"from": repo, "to": repo}, "$defs": {"R": {"properties": {"private": {}}}}}
    config = repositories("http://127.0.0.1:9", {"values": {"private": [True], "from.private": [True]}}, params=params)
    (tmp_path / "seamreach.yaml").write_text(json.dumps(config))
    assert '"to.private"' in (await seamreach("check", cwd=tmp_path)).err


async def test_check_names_the_missed_path_and_a_rule_on_it_opens_the_action(tmp_path):
    async with downstream() as git:
        config = repositories(git.url, {"values": {"private": [True]}}, params={"properties": {"body": PRIVATE}})
        (tmp_path / "seamreach.yaml").write_text(json.dumps(config))
        assert 'git.other, which has that field as "body.private"' in (await seamreach("check", cwd=tmp_path)).err
        [warning] = json.loads((await seamreach("check", "--json", cwd=tmp_path)).out)["warnings"]
        assert 'git.other, which has that field as "body.private"' in warning
        config["agents"]["a"]["policies"].append({"actions": "git.other", "values": {"body.private": [True]}})
        async with Reach.local(config, agent="a", data=tmp_path) as reach:
            await refusal(reach.invoke("git.other", {"body": {"private": False}}))
            await reach.invoke("git.other", {"body": {"private": True}})
            await reach.invoke("git.edit", {"private": True})
        assert len(git.requests) == 2
