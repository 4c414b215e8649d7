import asyncio
import random
import time
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from seamreach import BaseConnector, ConfigError, Reach, ReachError
from seamreach.runtime.gateway import check_config
from tests.support.clock import on_fake_clock
from tests.support.downstream import HANG, RESET, Answer, downstream
from tests.support.gateway import crm_config, refusal
from tests.support.ports import free_port

CONTACT = {"id": "C-1"}
BROKEN = Answer(status=503)
HEALTH = {"path": "/healthz", "max_latency_ms": 1000}


@asynccontextmanager
async def crm(folder, *, instances=1, overlay=None, **settings):
    async with downstream() as first, downstream() as second:
        systems = [first, second][:instances]
        config = crm_config([system.url for system in systems], {"connectors": {"crm": settings}}, overlay or {})
        async with Reach.local(config, agent="support", data=folder) as reach:
            await reach.actions()
            yield reach, *systems


async def outcome(reach, action="crm.contact.read", params=CONTACT, **options):
    try:
        await reach.invoke(action, params, **options)
    except ReachError as error:
        return error.code
    return "ok"


def calls_to(system):
    return sum(request.target != "/healthz" for request in system.requests)


def probes_answer(system, answer):
    system.default = lambda request: answer if request.target == "/healthz" else Answer({})


@pytest.mark.parametrize(("effect", "attempts"), [("read", 4), ("idempotent", 4), ("write", 1)])
@pytest.mark.parametrize("answer", [BROKEN, RESET, Answer(status=429)])
@on_fake_clock
async def test_the_effect_decides_what_is_retried(tmp_path, effect, attempts, answer):
    async with crm(tmp_path, actions={"crm.ticket.create": {"effect": effect}}) as (reach, system):
        system.default = answer
        await refusal(reach.invoke("crm.ticket.create"))
    assert len(system.requests) == attempts
    assert len({request.headers.get("Idempotency-Key") for request in system.requests}) == 1
    assert ("Idempotency-Key" in system.requests[0].headers) == (effect != "read")


@on_fake_clock
async def test_retry_after_is_obeyed_unless_it_passes_the_deadline(tmp_path):
    async with crm(tmp_path) as (reach, system):
        for seconds, ending, waited in ((3, "ok", 3), (30, "upstream_rejected", 0)):
            system.script(Answer(status=429, headers={"Retry-After": str(seconds)}))
            started = time.monotonic()
            assert await outcome(reach) == ending
            assert waited <= time.monotonic() - started <= waited * 1.2 + 0.1


@on_fake_clock
async def test_calls_that_are_told_the_same_time_return_apart_and_within_their_deadline(tmp_path):
    async def waited_s(reach):
        started = time.monotonic()
        await reach.invoke("crm.contact.read", CONTACT, deadline_ms=9000)
        return round(time.monotonic() - started, 2)

    async with crm(tmp_path) as (reach, system):
        system.script(*[Answer(status=429, headers={"Retry-After": "8"})] * 10)
        waits = await asyncio.gather(*(waited_s(reach) for _ in range(10)))
    assert min(waits) >= 8 and len(set(waits)) > 3


@on_fake_clock
async def test_a_conflict_is_retried_only_where_an_earlier_attempt_may_be_its_cause(tmp_path):
    conflict = Answer(status=409)
    async with crm(tmp_path, actions={"crm.ticket.create": {"effect": "idempotent"}}) as (reach, system):
        system.script(RESET, conflict)
        assert await outcome(reach, "crm.ticket.create") == "ok"
        for answers, in_doubt in (([conflict], False), ([Answer(status=429), conflict], False),
                                  ([RESET, *[conflict] * 3], True)):  # fmt: skip
            system.script(*answers)
            error = await refusal(reach.invoke("crm.ticket.create"))
            assert (error.retryable, "may have taken effect" in error.message) == (in_doubt, in_doubt)


async def test_a_write_that_never_left_goes_to_another_instance_and_one_that_did_does_not(tmp_path):
    async with downstream() as system:
        config = crm_config([f"http://127.0.0.1:{free_port()}", system.url])
        async with Reach.local(config, agent="support", data=tmp_path) as reach:
            assert [await outcome(reach, "crm.ticket.create", {"n": n}) for n in range(4)] == ["ok"] * 4
    async with crm(tmp_path, instances=2) as (reach, first, second):
        first.default = second.default = RESET
        assert await outcome(reach, "crm.ticket.create") == "outcome_unknown"
        assert len(first.requests + second.requests) == 1


@on_fake_clock
async def test_a_dead_system_is_spared_and_traffic_resumes_by_itself(tmp_path):
    async with crm(tmp_path) as (reach, system):
        system.default = BROKEN

        async def caller():
            return [await asyncio.sleep(0.1, await outcome(reach)) for _ in range(100)]

        outcomes = Counter(code for codes in await asyncio.gather(*(caller() for _ in range(10))) for code in codes)
        assert (len(system.requests) < 80, outcomes["degraded"] > 950) == (True, True)
        system.default = Answer({})
        assert await outcome(reach, wait=20) == "ok"
        assert {await outcome(reach) for _ in range(20)} == {"ok"}


@pytest.mark.parametrize(("callers", "pause_s"), [(1, 1), (50, 0)])
@on_fake_clock
async def test_random_failures_cost_almost_no_reads(tmp_path, callers, pause_s):
    chance = random.Random(7)
    async with crm(tmp_path) as (reach, system):
        system.default = lambda request: BROKEN if chance.random() < 0.07 else Answer({})

        async def caller():
            return [await asyncio.sleep(pause_s, await outcome(reach)) for _ in range(2000 // callers)]

        outcomes = Counter(
            code for codes in await asyncio.gather(*(caller() for _ in range(callers))) for code in codes
        )
    assert outcomes["ok"] >= 1998


@on_fake_clock
async def test_a_share_of_failures_opens_the_breaker(tmp_path):
    async with crm(tmp_path, retries=0) as (reach, system):
        system.default = lambda request: BROKEN if len(system.requests) % 3 == 0 else Answer({})
        outcomes = [await outcome(reach) for _ in range(30)]
    assert outcomes.index("degraded") == 21


@pytest.mark.parametrize(
    ("answer", "deadline_ms", "opens"),
    [(Answer(status=404), None, False), (Answer(status=401), None, False), (HANG, 100, False), (HANG, None, True)],
)
@on_fake_clock
async def test_only_the_systems_own_failures_count(tmp_path, answer, deadline_ms, opens):
    async with crm(tmp_path) as (reach, system):
        system.default = answer
        assert ("degraded" in [await outcome(reach, deadline_ms=deadline_ms) for _ in range(30)]) == opens


@pytest.mark.parametrize(
    "unwell", [BROKEN, Answer({}, delay_s=2), Answer({"healthy": False}), Answer({"load": 0.99, "healthy": True})]
)
@on_fake_clock
async def test_three_failed_checks_in_either_layer_take_an_instance_out_until_it_is_well(tmp_path, unwell):
    async with crm(tmp_path, instances=2, health=HEALTH) as (reach, sick, _):

        async def share_after(seconds):
            await asyncio.sleep(seconds)
            before = calls_to(sick)
            assert {await outcome(reach) for _ in range(10)} == {"ok"}
            return calls_to(sick) - before

        probes_answer(sick, unwell)
        assert [await share_after(65), await share_after(30)] == [5, 0]
        probes_answer(sick, Answer({"load": 0.2}))
        assert await share_after(32) == 5


@on_fake_clock
async def test_a_probe_alone_does_not_remove_the_last_instance_that_serves(tmp_path):
    async with crm(tmp_path, health=HEALTH) as (reach, system):
        probes_answer(system, Answer(status=404))
        assert {await asyncio.sleep(20, await outcome(reach)) for _ in range(10)} == {"ok"}
        await asyncio.sleep(305)
        error = await refusal(reach.invoke("crm.contact.read", CONTACT))
        assert (error.code, "probe failed: HTTP 404" in error.message) == ("degraded", True)
        assert [await outcome(reach, wait=40), await outcome(reach)] == ["ok", "ok"]


@on_fake_clock
async def test_a_degraded_answer_names_the_alternatives_that_are_healthy_and_allowed(tmp_path):
    async with downstream() as chat:
        others = {
            "type": "http",
            "base_url": chat.url,
            "actions": {"ops.note": {"path": "/"}, "hr.note": {"path": "/"}},
        }
        overlay = {"connectors": {"ops": others}, "agents": {"support": {"allow": ["crm.*", "ops.*"]}}}
        actions = {"crm.contact.read": {"alternatives": ["crm.ticket.create", "hr.note", "ops.note"]}}
        async with crm(tmp_path, overlay=overlay, actions=actions, retries=0) as (reach, system):
            system.default = BROKEN
            *_, error = [await refusal(reach.invoke("crm.contact.read", CONTACT)) for _ in range(6)]
    assert (error.code, error.alternatives, error.retry_after_ms > 0) == ("degraded", ["ops.note"], True)
    assert not chat.requests


@on_fake_clock
async def test_a_write_that_may_have_happened_is_offered_no_alternative(tmp_path):
    async with downstream() as chat:
        others = {"type": "http", "base_url": chat.url, "actions": {"ops.note": {"path": "/"}}}
        overlay = {"connectors": {"ops": others}, "agents": {"support": {"allow": ["crm.*", "ops.*"]}}}
        actions = {name: {"alternatives": ["ops.note"]} for name in ("crm.ticket.create", "crm.contact.read")}
        async with crm(tmp_path, overlay=overlay, actions=actions, retries=0) as (reach, system):
            system.default = BROKEN
            read = await refusal(reach.invoke("crm.contact.read", CONTACT))
            write = await refusal(reach.invoke("crm.ticket.create", {"title": "Refund"}))
    assert (read.code, read.alternatives) == ("upstream_failed", ["ops.note"])
    assert (write.code, write.alternatives, "ops.note" in write.message) == ("outcome_unknown", [], False)


@pytest.mark.parametrize(
    ("action", "problem"), [({"alternatives": "crm.contact.raed"}, "Did you mean"), ({"cache_ms": 5}, "only a read")]
)
async def test_a_setting_that_could_never_work_is_refused(action, problem):
    with pytest.raises(ConfigError, match=problem):
        await check_config(
            crm_config("http://127.0.0.1:9", {"connectors": {"crm": {"actions": {"crm.ticket.create": action}}}})
        )


async def test_the_system_is_told_whose_call_it_is_and_any_text_stays_one_header(tmp_path):
    trace = "0af7651916cd43dd8448eb211c80319c"
    async with crm(tmp_path) as (reach, system):
        await reach.invoke("crm.contact.read", CONTACT, request_id="r-1", trace_id=trace, user_stamp="周报\u2028a|b 1%")
        assert (
            await refusal(reach.invoke("crm.contact.read", CONTACT, user_stamp="a\r\nX: y"))
        ).code == "invalid_request"
    [headers] = [request.headers for request in system.requests]
    assert (headers["X-Agent-Reach-Original-Caller"], headers["X-Request-Id"]) == ("support", "r-1")
    assert headers["X-Agent-Reach-User-Stamp"] == "%E5%91%A8%E6%8A%A5%E2%80%A8a|b 1%25"
    assert headers["traceparent"].startswith(f"00-{trace}-")


async def test_a_refused_credential_is_read_again_and_tried_once_more(tmp_path):
    (token := tmp_path / "token").write_text("the-old-token")
    async with crm(tmp_path, identities={"writer": {"bearer": f"file://{token}"}}) as (reach, system):
        system.default = lambda request: Answer({}, 200 if "new" in request.headers["Authorization"] else 401)
        system.script(lambda request: token.write_text("the-new-token") and Answer({}, 401))
        assert (await outcome(reach, "crm.ticket.create"), len(system.requests)) == ("ok", 2)


class Late(BaseConnector):
    offered = None
    closed = 0

    def declare_actions(self):
        return {}

    async def discover(self):
        if Late.offered is None:
            raise ConnectionError("not up yet")
        return Late.offered

    async def invoke(self, action, params, context):
        return action

    def close(self):
        Late.closed += 1


@on_fake_clock
async def test_discovered_actions_come_and_go_and_hide_no_others(tmp_path, monkeypatch):
    overlay = {"connectors": {"late": {"type": f"{__name__}:Late"}}, "agents": {"support": {"allow": "*"}}}
    async with crm(tmp_path, overlay=overlay) as (reach, _):
        assert [await outcome(reach), await outcome(reach, "late.a")] == ["ok", "action_not_found"]
        monkeypatch.setattr(Late, "offered", {"late.a": {}, "crm.contact.read": {}, "bad name": {}})
        await asyncio.sleep(1)
        assert [await reach.invoke("late.a"), await reach.invoke("crm.contact.read", CONTACT)] == [
            "late.a",
            {"ok": True},
        ]
        monkeypatch.setattr(Late, "offered", {"late.b": {}})
        await asyncio.sleep(61)
        assert [await outcome(reach, "late.a"), await outcome(reach, "late.b")] == ["action_not_found", "ok"]
