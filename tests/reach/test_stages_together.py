"""What must hold where two features meet."""

import asyncio
from contextlib import suppress

import pytest

from seamreach import BaseConnector, ConfigError, Gateway, Reach
from seamreach.reach.writes import claims
from seamreach.runtime.gateway import check_config
from tests.support.clock import on_fake_clock
from tests.support.downstream import HANG, Answer, until
from tests.support.gateway import crm_config, refusal, running_gateway

CREATE = {"id": "ticket", "action": "crm.ticket.create", "params": {"subject": "Refund"}}
THEN_READ = {"id": "check", "action": "crm.contact.read", "params": {"id": "C-1"}, "after": ["ticket"]}


def posts(crm):
    return sum(request.method == "POST" for request in crm.requests)


async def test_a_batch_that_is_sent_anew_after_its_caller_left_repeats_no_write(crm, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "HANDOVER_S", 0.05)
    async with running_gateway(crm_config(crm.url), tmp_path) as served:
        crm.script(Answer({"ticket": 1}), HANG)
        first = asyncio.create_task(served.reach.batch([CREATE, THEN_READ]))
        await until(lambda: len(crm.requests) == 2)
        first.cancel()
        await until(lambda: not crm.running)
        assert (await served.reach.batch([CREATE, THEN_READ]))["ticket"] == {"ticket": 1}
    assert posts(crm) == 1


async def test_a_write_of_an_answered_batch_can_be_repeated_at_once(crm, local, monkeypatch):
    monkeypatch.setattr(claims, "HANDOVER_S", 0.5)
    reach = local()
    crm.default = lambda got: Answer({}, delay_s=0.55 if got.method == "GET" else 0)
    await reach.batch([CREATE, THEN_READ, CREATE | {"id": "again", "after": ["check"]}])
    await reach.invoke(CREATE["action"], CREATE["params"])
    assert posts(crm) == 3


class Slow(BaseConnector):
    closed = False

    def declare_actions(self):
        return {f"{self.name}.wait": {"effect": "read", "timeout_ms": 60_000}}

    async def invoke(self, action, params, context):
        await asyncio.sleep(params.get("s", 0))
        return {"closed": self.closed}

    def close(self):
        self.closed = True


def slow_config(*names, **agent):
    connectors = {name: {"type": f"{__name__}:Slow"} for name in names}
    return {"connectors": connectors, "agents": {"support": {"key": "key-0123456789", "allow": ["*"], **agent}}}


@on_fake_clock
async def test_a_removed_connector_closes_as_soon_as_no_call_or_batch_needs_it(tmp_path):
    config = slow_config("idle", "busy", "later")
    async with Reach.local(config, agent="support", data=tmp_path) as reach:
        gateway = await reach._gateway.open()
        old = gateway.snapshot.catalog.connectors
        steps = [
            {"id": f"s{n}", "action": "busy.wait", "params": {"s": 50}, "after": [f"s{n - 1}"][:n]} for n in (0, 1)
        ]
        batch = asyncio.create_task(reach.batch([*steps, {"id": "last", "action": "later.wait", "after": ["s1"]}]))
        await asyncio.sleep(1)
        config["connectors"].clear()
        await gateway.reload()
        await asyncio.sleep(6)
        assert [each.closed for each in old.values()] == [True, False, False]
        assert list((await batch).values()) == [{"closed": False}] * 3
        await asyncio.sleep(1)
        assert all(each.closed for each in old.values())


@on_fake_clock
async def test_a_call_outlasts_the_removal_of_its_connector(tmp_path):
    config = slow_config("busy")
    async with Reach.local(config, agent="support", data=tmp_path) as reach:
        call = asyncio.create_task(reach.invoke("busy.wait", {"s": 30}))
        await asyncio.sleep(1)
        config["connectors"].clear()
        await reach._gateway.reload()
        assert await call == {"closed": False}


class Stuck(Slow):
    def close(self):
        raise OSError("stuck")


async def test_a_connector_that_fails_to_close_leaves_no_other_open(tmp_path):
    config = slow_config("a", "b", "c")
    config["connectors"]["b"]["type"] = f"{__name__}:Stuck"
    with suppress(OSError):
        async with Gateway(config, data=tmp_path) as gateway:
            connectors = gateway.snapshot.catalog.connectors
    assert connectors["a"].closed and connectors["c"].closed


@on_fake_clock
async def test_one_users_queue_for_a_budget_does_not_hold_up_anothers(tmp_path):
    config = slow_config("a", budgets=[{"actions": "*", "calls": 1, "per": "minute", "each": "user"}])
    async with Reach.local(config, agent="support", data=tmp_path) as reach:
        flood = asyncio.gather(*(reach.invoke("a.wait", user_stamp="heavy", wait=600) for _ in range(5)))
        await asyncio.sleep(1)
        await asyncio.gather(*(reach.invoke("a.wait", user_stamp="light", wait=70) for _ in range(2)))
        await flood


@pytest.mark.parametrize("key", ["values", "fixed"])
@pytest.mark.parametrize("holder", [("agents", "support"), ("roles", "staff")])
async def test_check_refuses_a_policy_on_a_parameter_that_no_action_takes(key, holder):
    policies = {"policies": [{"actions": "crm.contact.*", key: {"idd": "C-9"}}]}
    with pytest.raises(ConfigError, match=rf'{holder[1]}.policies\[0\].{key}.idd: .* Did you mean "id"'):
        await check_config(crm_config("http://127.0.0.1:9", {holder[0]: {holder[1]: policies}}))


async def test_check_warns_of_a_policy_that_matches_no_action(caplog):
    await check_config(slow_config("crm", policies=[{"actions": ["crm.wiat", "crm.*"], "approval": True}]))
    [warning] = caplog.messages
    assert '"crm.wiat"' in warning and 'Did you mean "crm.wait"' in warning


class Late(Slow):
    def discover(self):
        return {"late.find": {"effect": "read", "params": {"properties": {"id": {}}}}}


async def test_a_misspelt_parameter_of_a_discovered_action_lets_nothing_through(tmp_path):
    config = slow_config("late", policies=[{"actions": "late.f*", "values": {"idd": "C-9"}}])
    config["connectors"]["late"]["type"] = f"{__name__}:Late"
    async with Reach.local(config, agent="support", data=tmp_path) as reach:
        error = await refusal(reach.invoke("late.find", {"id": "C-1"}))
    assert (error.code, "idd" in error.message) == ("policy_violation", True)


async def test_a_missing_webhook_stops_check_but_in_a_library_fails_only_its_own_calls(tmp_path):
    config = slow_config("a")
    config["connectors"]["ops"] = {"type": "wecom", "webhook": "env://NO_SUCH_WEBHOOK"}
    with pytest.raises(ConfigError, match=r"connectors\.ops\.webhook"):
        await check_config(config)
    async with Reach.local(config, agent="support", data=tmp_path) as reach:
        assert await reach.invoke("a.wait") == {"closed": False}
        assert (await refusal(reach.invoke("ops.chat.send", {"text": "hi"}))).code == "upstream_failed"


async def test_a_chats_default_rate_is_divided_among_workers(tmp_path):
    config = {"connectors": {"ops": {"type": "slack", "webhook": "http://127.0.0.1:9/hooks/token-0123456789"}}}
    async with Gateway(config, data=tmp_path) as gateway:
        systems = gateway.services.systems
        systems.divide_among(2)
        assert [not systems.by_name["ops"].rate.take("support") for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize("webhook", ["env://NO_SUCH_WEBHOOK", "vault://no-field", "env://HOOK"])
async def test_check_refuses_a_webhook_that_could_announce_nothing(webhook, monkeypatch):
    monkeypatch.setenv("HOOK", "hooks.example/planted-0123456789")
    with pytest.raises(ConfigError, match=r"notify\.webhook") as caught:
        await check_config({"notify": {"webhook": webhook}})
    assert "planted" not in str(caught.value)
