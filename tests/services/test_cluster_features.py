"""What is done on one node holds on the others. The tests share one cluster."""

import asyncio
import re
import sqlite3
import time
from collections import Counter

import pytest
import pytest_asyncio

from seamreach import Reach
from seamreach.testing import Call, Say, ScriptedProvider
from tests.connectors.service.running import SERVICE_KEY, services, until
from tests.server.models.clients import HI, Chat
from tests.support.cluster import running_cluster
from tests.support.downstream import downstream
from tests.support.gateway import ADMIN_KEY, KEY, crm_config

pytestmark = [pytest.mark.services, pytest.mark.asyncio(loop_scope="module")]
WRITE = "crm.ticket.create"
MODEL = "p/claude-sonnet-4-5"
AGENTS = {
    "analyst": {},
    "supervised": {"policies": [{"actions": WRITE, "approval": True}]},
    "thinker": {},
    "runaway": {},
    "counted": {
        "budgets": [{"actions": "crm.*", "calls": 50, "per": "day"}, {"models": "*", "usd": 5, "per": "month"}]
    },
}


def key_of(agent):
    return f"{agent}-{KEY}"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    sqlite3.connect(folder / "warehouse.db").close()
    grants = {"allow": "*", "models": "*", "identities": {"crm": "writer"}}
    rate = {"calls": 9, "per": "hour", "burst": 9}
    export = {"data.export": {"free_query": True, "export": "csv"}}
    async with downstream() as system, ScriptedProvider() as provider:
        settings = {
            "providers": {"p": provider.config("anthropic") | {"vendor": "anthropic"}},
            "connectors": {
                "crm": {"actions": {"crm.contact.read": {"price_usd": 0.25}}},
                "paced": {
                    "type": "http",
                    "base_url": system.url,
                    "rate": rate,
                    "actions": {"paced.read": {"path": "/"}},
                },
                "shop": {"type": "service", "key": SERVICE_KEY},
                "warehouse": {"type": "sql", "url": "sqlite:///warehouse.db", "actions": export},
            },
            "agents": {"support": grants}
            | {name: grants | own | {"key": key_of(name)} for name, own in AGENTS.items()},
        }
        async with running_cluster(crm_config(system.url, settings), folder) as cluster:
            cluster.system, cluster.provider = system, provider
            yield cluster


async def admin(node, path, body=None):
    status, answer = await node.request(f"/admin/{path}", body, key=ADMIN_KEY)
    assert status == 200, answer
    return answer


async def everywhere(cluster, wanted, *call, **envelope):
    """Waits until each node gives the `wanted` outcome, and prints how long that took."""
    started = time.monotonic()

    async def holds():
        return {*await asyncio.gather(*(node.outcome(*call, **envelope) for node in cluster.nodes))} == {wanted}

    await until(holds)
    print(f"{wanted} on every node after {time.monotonic() - started:.3f} s")


async def test_a_service_that_registers_on_one_node_works_on_all_within_a_second(cluster, tmp_path):
    first, *_, last = cluster.nodes
    assert await last.outcome("shop.read", {}) == "action_not_found"
    async with services(first.url, tmp_path, "Shop") as [service]:
        await asyncio.sleep(1)
        assert [await node.outcome("shop.read", {}) for node in cluster.nodes] == ["ok"] * 3
        service.terminate()
        await service.wait()
    await everywhere(cluster, "degraded", "shop.read", {})
    history = await admin(last, "connectors/shop/registrations")
    assert sorted(entry["event"] for entry in history) == ["left", "registered"]


async def test_an_export_downloads_through_any_node(cluster, tmp_path):
    sql = "with recursive s(n) as (select 1 union all select n + 1 from s limit 100000) select n from s"
    async with Reach(cluster.nodes[0].url, key=key_of("analyst")) as reach:
        export = await reach.invoke("data.export", {"sql": sql})
    for node in cluster.nodes:
        async with Reach(node.url, key=key_of("analyst")) as reach:
            saved = await reach.download(export, tmp_path / "numbers.csv")
        assert saved.read_text().split() == ['"n"', *map(str, range(1, 100_001))]
        assert (await node.request(export["path"]))[0] == 404


async def test_a_stored_key_works_on_every_node_until_any_revokes_it(cluster):
    first, second, third = cluster.nodes
    key = (await admin(first, "keys", {"name": "nightly", "agent": "support"}))["key"]
    assert [await node.outcome(key=key) for node in cluster.nodes] == ["ok"] * 3
    assert [each["name"] for each in await admin(second, "keys")] == ["nightly"]
    await admin(third, "keys/nightly/revoke", {})
    await everywhere(cluster, "unauthenticated", key=key)


async def test_an_approval_from_another_node_lets_the_write_run_once(cluster):
    first, second, _ = cluster.nodes
    envelope = {"params": {"subject": "refund"}, "request_id": "needs-approval", "key": key_of("supervised")}
    assert await first.outcome(WRITE, **envelope) == "approval_required"
    [item] = (await admin(second, "pending"))["items"]
    await admin(second, f"pending/{item['id']}", {"verdict": "approved"})
    await everywhere(cluster, "ok", WRITE, **envelope)
    assert [request.json for request in cluster.system.requests if request.method == "POST"] == [envelope["params"]]
    assert await first.outcome(WRITE, **envelope | {"request_id": "another"}) == "approval_required"


@pytest.mark.parametrize("stream", [True, False])
async def test_a_tool_loop_keeps_its_reasoning_on_another_node(cluster, stream):
    lookup = Say(thinking="Look it up.", calls=[Call("weather", {"city": "Paris"}, id=f"call-{stream}" * 3)])
    cluster.provider.play([lookup, "Sunny."])
    first, second = (Chat(node.url, key_of("thinker")) for node in cluster.nodes[:2])
    async with first, second:
        answer = await first.ask(MODEL, HI, tools=["weather"], stream=stream)
        await second.ask(MODEL, [*HI, *answer.bare_echo, *first.results(answer)], tools=["weather"])
    echoed = cluster.provider.requests[-1].request.messages[1]
    assert (echoed.thinking, bool(echoed.replay_state)) == ("Look it up.", True)


async def test_a_suspension_and_a_drain_reach_every_node(cluster):
    for node, path, wanted in zip(
        cluster.nodes * 2,
        ("agents/runaway/suspend", "agents/runaway/resume", "connectors/crm/drain", "connectors/crm/restore"),
        ("denied", "ok", "degraded", "ok"),
        strict=False,
    ):
        await admin(node, path, {})
        await everywhere(cluster, wanted, key=key_of("runaway"))


async def test_any_node_shows_an_operator_the_whole_cluster(cluster):
    key, node = key_of("counted"), cluster.nodes[0]
    cluster.provider.play(["Hello."])
    assert [await each.outcome(key=key) for each in cluster.nodes * 2] == ["ok"] * 6
    assert (await cluster.nodes[1].request("/v1/chat/completions", {"model": MODEL, "messages": HI}, key=key))[0] == 200

    async def all_stored():
        return len((await admin(node, "calls?agent=counted"))["records"]) == 7

    await until(all_stored)
    [usage] = [row for row in await admin(node, "usage?by=agent") if row["of"]["agent"] == "counted"]
    [answered] = (await admin(node, "calls?agent=counted&kind=model&outcome=ok"))["records"]
    assert (usage["ok"], usage["cost_usd"]) == (7, pytest.approx(1.5 + answered["model"]["cost_usd"]))
    for view in ("usage?by=user", "usage?by=model", "usage?by=action", "calls?outcome=problems", "attention"):
        assert await admin(node, view)
    for hours in (1, 720):
        overview = await admin(node, f"overview?hours={hours}")
        assert overview["totals"]["calls"] == sum(step["calls"] for step in overview["series"]) >= 7
    [crm] = [each for each in (await admin(node, "systems"))["connectors"] if each["name"] == "crm"]
    assert {row["of"]["agent"]: row["calls"] for row in crm["load"]}["counted"] == 6
    [agent] = (await admin(node, "agents?name=counted"))["agents"]
    assert (agent["last_day"]["calls"], agent["budgets"][0]["used"] >= 6) == (7, True)
    assert len((await admin(node, "config"))["workers"]) == 3
    async with node.http.get(f"{node.url}/metrics", headers={"Authorization": f"Bearer {ADMIN_KEY}"}) as response:
        metrics = await response.text()
    assert re.findall(r'seamreach_calls_total{agent="counted".*} (.*)', metrics) == ["2.0"]
    assert re.findall(r"seamreach_up{.*} (.*)", metrics) == ["1.0", "1.0"]


async def test_a_rate_is_divided_among_the_nodes(cluster):
    outcomes = Counter([await node.outcome("paced.read", {}) for node in cluster.nodes * 10])
    assert outcomes == {"ok": 9, "rate_limited": 21}


async def test_without_postgresql_keys_reads_and_models_go_on_until_the_leased_budget_is_used(cluster):
    node, leased = cluster.nodes[0], key_of("counted")
    key = (await admin(node, "keys", {"name": "outage", "agent": "support"}))["key"]
    assert (await node.outcome(key=key), await node.outcome(key=leased)) == ("ok", "ok")
    cluster.provider.play(["Hello."])
    await cluster.postgres.stop()
    try:
        assert (await node.outcome(key=key), await node.outcome(WRITE)) == ("ok", "overloaded")
        assert (await node.request("/v1/chat/completions", {"model": MODEL, "messages": HI}))[0] == 200
        outcomes = [await node.outcome(key=leased) for _ in range(50)]
        assert (set(outcomes) - {"ok"}, outcomes[-1]) == ({"overloaded"}, "overloaded")
        for view, status in (("systems", 200), ("overview", 503)):
            assert (await node.request(f"/admin/{view}", key=ADMIN_KEY))[0] == status
    finally:
        await cluster.postgres.start()
    await everywhere(cluster, "ok", key=leased)
