"""An announcement is kept in the store until the webhook has taken it."""

import asyncio

import pytest

from seamreach.reach import announcer
from tests.support.clock import on_fake_clock
from tests.support.databases import postgres_server  # noqa: F401
from tests.support.downstream import HANG, RESET, Answer, downstream, until
from tests.support.gateway import ADMIN_KEY, TOKEN, crm_config, gateway_process, running_gateway
from tests.support.stores import STORES

CREATE, READ = "crm.ticket.create", "crm.contact.read"
EVENTS = ["approval_required", "budget", "outcome_unknown"]
LIMITS = {"policies": [{"actions": READ, "approval": True}], "budgets": [{"actions": "*", "calls": 1, "per": "month"}]}


def config(crm, hook, *overlays):
    return crm_config(crm.url, {"notify": {"webhook": hook.url}, "agents": {"support": LIMITS}}, *overlays)


def events(hook):
    return [request.json["event"] for request in hook.requests]


async def cause_each_event(served, crm):
    crm.script(RESET)
    await served.invoke(READ, {"id": "C-1"}, request_id=f"r-{TOKEN}")
    await served.invoke(CREATE)


@pytest.fixture(params=STORES)
async def cluster(request):
    if request.param == "sqlite":
        return {}
    return {"cluster": {"postgres": (await request.getfixturevalue("postgres_server").sibling()).url}}


@pytest.mark.parametrize("outage", [RESET, HANG, Answer(status=503), Answer(status=404), Answer({"errcode": 45009})])
@on_fake_clock
async def test_announcements_outlast_an_outage_and_arrive_once(tmp_path, outage, caplog):
    async with downstream() as crm, downstream() as hook, running_gateway(config(crm, hook), tmp_path) as served:
        hook.default = outage
        await cause_each_event(served, crm)
        await asyncio.sleep(300)
        assert len(hook.requests) < 50
        hook.default, hook.requests = Answer(b"ok"), []
        await asyncio.sleep(45)
        assert sorted(events(hook)) == EVENTS
        assert not any(TOKEN.encode() in request.body for request in hook.requests)
    assert "did not get outcome_unknown yet" in caplog.text and hook.url not in caplog.text


@pytest.mark.parametrize("body", [{"code": 201, "message": "created"}, {"code": 1, "msg": "success"}, {"errcode": 0}])
@on_fake_clock
async def test_a_receiver_that_took_an_announcement_gets_it_once(tmp_path, body):
    async with downstream() as crm, downstream() as hook, running_gateway(config(crm, hook), tmp_path) as served:
        hook.default = Answer(body)
        await cause_each_event(served, crm)
        await asyncio.sleep(30)
        assert sorted(events(hook)) == EVENTS


@pytest.mark.parametrize("refusal", [Answer(status=302), Answer({"code": 19002, "msg": "params error"})])
@on_fake_clock
async def test_a_lasting_refusal_is_tried_ever_more_slowly(tmp_path, refusal, monkeypatch):
    monkeypatch.setattr("seamreach.reach.announcer.MAX_BACKOFF_S", 1.0)
    async with downstream() as crm, downstream() as hook, running_gateway(config(crm, hook), tmp_path) as served:
        hook.default = refusal
        await cause_each_event(served, crm)
        await asyncio.sleep(150)
        hook.requests = []
        await asyncio.sleep(40)
        assert 1 <= events(hook).count("outcome_unknown") <= 3


@on_fake_clock
async def test_one_that_the_webhook_refuses_holds_up_no_other(tmp_path):
    async with downstream() as crm, downstream() as hook, running_gateway(config(crm, hook), tmp_path) as served:
        hook.default = lambda request: Answer(status=400 if request.json["event"] == "approval_required" else 200)
        await cause_each_event(served, crm)
        await asyncio.sleep(60)
        assert (events(hook).count("budget"), events(hook).count("outcome_unknown")) == (1, 1)


async def test_a_short_lived_gateway_delivers_as_it_closes(crm, tmp_path):
    async with downstream() as hook:
        async with running_gateway(config(crm, hook), tmp_path) as served:
            await cause_each_event(served, crm)
        assert events(hook) == EVENTS


async def test_other_nodes_deliver_what_a_killed_one_had_to_announce(crm, tmp_path, cluster, monkeypatch):
    """The killed node dies with one announcement on its way, and leaves it a lease that is still running."""
    async with downstream() as hook:
        hook.default = HANG
        async with gateway_process(config(crm, hook, cluster), tmp_path) as served:
            await cause_each_event(served, crm)
            await until(lambda: hook.requests)
        hook.default, hook.requests = Answer(delay_s=0.05), []
        monkeypatch.setattr(announcer, "POLL_S", 0.01)
        settings = config(crm, hook, cluster)
        async with running_gateway(settings, tmp_path) as one, running_gateway(settings, tmp_path):
            await until(lambda: len(hook.requests) == 2)

            def end_the_lease():
                yield "UPDATE announcements SET due_at = 0 WHERE event = 'approval_required'", ()

            await one.gateway.services.store.transact(end_the_lease())
            await until(lambda: len(hook.requests) == 3)
        assert sorted(events(hook)) == EVENTS


async def test_a_fact_is_not_stored_without_its_announcement(crm, tmp_path):
    def refuse_announcements():
        yield "CREATE TRIGGER no_room BEFORE INSERT ON announcements BEGIN SELECT RAISE(ABORT, 'full'); END", ()

    async with downstream() as hook, running_gateway(config(crm, hook), tmp_path) as served:
        await served.gateway.services.store.transact(refuse_announcements())
        for action in (READ, CREATE):
            assert (await served.invoke(action, {"id": "C-1"}))[1]["error"]["code"] == "overloaded"
        assert (await served.request("/admin/pending", key=ADMIN_KEY))[1]["items"] == []
