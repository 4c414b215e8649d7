import asyncio
import random
import signal
import time
from collections import Counter

import pytest

from seamreach.testing import Say, ScriptedProvider
from tests.connectors.service.running import SERVICE_KEY, services
from tests.support.cluster import running_cluster
from tests.support.downstream import Answer, downstream, until
from tests.support.gateway import KEY, crm_config
from tests.support.ports import free_port
from tests.support.servers import answers, running

pytestmark = [pytest.mark.services, pytest.mark.timeout(600)]
WRITE = "crm.ticket.create"


def sizes(name, short, full):
    return pytest.mark.parametrize(name, [short, pytest.param(full, marks=pytest.mark.drill)])


def connector(**settings):
    return {"connectors": {"crm": settings}}


@pytest.fixture
async def system():
    async with downstream() as system:
        yield system


async def calling(nodes, during, action="crm.contact.read", *, pause_s=0.02, callers=6):
    """Reads on every node until `during` has ended. Returns each request id's outcome."""
    outcomes, task = {}, asyncio.ensure_future(during)

    async def caller(number):
        while not task.done():
            outcomes[request_id := f"r-{number}-{time.time_ns()}"] = None
            outcomes[request_id] = await nodes[number % len(nodes)].outcome(action, request_id=request_id)
            await asyncio.sleep(pause_s)

    await asyncio.gather(task, *map(caller, range(callers)))
    return outcomes


async def until_ready(nodes, down):
    async with asyncio.timeout(20):
        for node in nodes:
            while (answer := await node.request("/readyz", key=None))[1]["down"] != down:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            assert answer[0] == 200


@sizes("writes", 500, 5000)
async def test_writes_run_once_through_kills_pauses_and_a_database_crash(system, tmp_path, writes):
    chance, todo, outcomes = random.Random(8), list(range(writes)), {}
    system.default = Answer({}, delay_s=0.005)
    async with running_cluster(crm_config(system.url, connector(timeout_ms=2000)), tmp_path) as cluster:
        nodes, events = cluster.nodes, Counter()
        once = await asyncio.gather(*(node.outcome(WRITE, {"n": -1}, request_id="same") for node in nodes * 5))
        assert (len(system.requests), set(once) - {"in_progress"}) == (1, {"ok"})

        async def writer():
            while todo:
                number, outcome = todo.pop(), None
                while outcome not in ("ok", "outcome_unknown"):
                    asked = (
                        node.outcome(WRITE, {"n": number}, request_id=f"w-{number}") for node in chance.sample(nodes, 2)
                    )
                    answered = await asyncio.gather(*asked)
                    assert set(answered) <= {
                        "ok",
                        "outcome_unknown",
                        "in_progress",
                        "overloaded",
                        "no answer",
                        "deadline_exceeded",
                    }
                    outcome = min(answered, key=lambda code: (code != "ok", code != "outcome_unknown"))
                    await asyncio.sleep(0.05 if outcome == "ok" else 0.2)
                outcomes[number] = outcome

        async def trouble():
            while todo or len(events) < 3:
                await asyncio.sleep(chance.uniform(0.2, 0.8))
                node, event = chance.choice(nodes), ("kill", "pause", "crash", "kill")[events.total() % 4]
                events[event] += 1
                if event == "kill":
                    await node.stop()
                    assert await node.start()
                elif event == "pause":
                    node.process.send_signal(signal.SIGSTOP)
                    await asyncio.sleep(chance.choice([0.5, 4]))
                    node.process.send_signal(signal.SIGCONT)
                else:
                    await cluster.postgres.stop()
                    await cluster.postgres.start()

        await asyncio.gather(trouble(), *(writer() for _ in range(12)))
    arrived = Counter(request.json["n"] for request in system.requests)
    assert max(arrived.values()) == 1
    assert {number for number, outcome in outcomes.items() if outcome == "ok"} <= arrived.keys()
    assert Counter(outcomes.values())["ok"] > writes * 0.8
    print(dict(events), Counter(outcomes.values()))


@pytest.mark.parametrize("moves", [False, True])
async def test_a_budget_holds_across_nodes_and_strands_nothing(system, tmp_path, moves):
    budget = {"agents": {"support": {"budgets": [{"actions": "*", "calls": 1000, "burst": 1000, "per": "month"}]}}}
    async with running_cluster(crm_config(system.url, budget), tmp_path) as cluster:

        async def send(nodes, count):
            async def caller(number):
                return [await nodes[number % len(nodes)].outcome() for _ in range(count // 30)]

            return Counter(code for codes in await asyncio.gather(*map(caller, range(30))) for code in codes)

        outcomes = await send(cluster.nodes, 450) + await send(cluster.nodes[:1] if moves else cluster.nodes, 900)
    assert outcomes.keys() == {"ok", "budget_exhausted"}
    assert 990 <= outcomes["ok"] == len(system.requests) <= 1000
    print(outcomes)


@pytest.mark.parametrize("with_etcd", [True, False])
async def test_breakers_and_limits_are_shared(system, tmp_path, with_etcd):
    settings = connector(retries=0, max_concurrency=6, breaker={"cooldown_ms": 3000})
    async with running_cluster(crm_config(system.url, settings), tmp_path, with_etcd=with_etcd) as cluster:
        first, *others = nodes = cluster.nodes
        await asyncio.sleep(1)
        peak = []
        system.default = lambda request: peak.append(system.running + 1) or Answer({}, delay_s=0.1)
        assert set(await asyncio.gather(*(node.outcome() for node in nodes * 10))) == {"ok"}
        assert max(peak) == 6

        system.default = Answer(status=503)
        assert [await first.outcome() for _ in range(6)][-1] == "degraded"
        sent = len(system.requests)
        await asyncio.sleep(1)
        assert ([await node.outcome() for node in others], len(system.requests)) == (["degraded"] * 2, sent)
        system.default = Answer({})
        await asyncio.sleep(2.5)
        assert await others[0].outcome() == "ok"
        await asyncio.sleep(1)
        assert [(await node.request("/readyz"))[1]["connectors_down"] for node in nodes] == [0, 0, 0]


@sizes("seconds", 7, 60)
async def test_stopping_etcd_fails_no_call(system, tmp_path, seconds):
    shop = {"connectors": {"shop": {"type": "service", "key": SERVICE_KEY}}, "agents": {"support": {"allow": "*"}}}
    async with (
        running_cluster(crm_config(system.url, connector(retries=0), shop), tmp_path) as cluster,
        services(cluster.nodes[0].url, tmp_path, "Shop"),
    ):
        await asyncio.sleep(1)

        async def outage():
            await cluster.etcd.stop()
            await until_ready(cluster.nodes, ["etcd"])
            assert await cluster.nodes[0].outcome(WRITE) == "ok"
            await asyncio.sleep(seconds)
            await cluster.etcd.start()
            await until_ready(cluster.nodes, [])
            await asyncio.sleep(6)  # until the leases from before the outage have run out

        during = asyncio.create_task(outage())
        for outcomes in await asyncio.gather(
            calling(cluster.nodes, during), calling(cluster.nodes, during, "shop.read", callers=3)
        ):
            assert set(outcomes.values()) == {"ok"}
        system.default = Answer(status=503)
        assert [await cluster.nodes[0].outcome() for _ in range(6)][-1] == "degraded"
        await asyncio.sleep(0.5)
        assert await cluster.nodes[1].outcome() == "degraded"


@sizes("seconds", 3, 30)
async def test_every_answered_call_has_one_record_after_a_database_outage(system, tmp_path, seconds):
    async with running_cluster(crm_config(system.url), tmp_path) as cluster:

        async def outage():
            for length in (seconds, 0, 0):  # more crashes are more chances to catch a commit in flight
                await asyncio.sleep(0.5)
                await cluster.postgres.stop()
                await until_ready(cluster.nodes, ["postgres"])
                assert await cluster.nodes[0].outcome(WRITE) == "overloaded"
                await asyncio.sleep(length)
                await cluster.postgres.start()
                await until_ready(cluster.nodes, [])

        outcomes = await calling(cluster.nodes, outage())
        await asyncio.gather(*(node.stop(signal.SIGTERM) for node in cluster.nodes))
        recorded = await cluster.sql("select request_id from calls where action = 'crm.contact.read'")
    assert (set(outcomes.values()), {request.method for request in system.requests}) == ({"ok"}, {"GET"})
    assert sorted(request_id for (request_id,) in recorded) == sorted(outcomes)
    print(len(outcomes), "calls")


NGINX = """
daemon off; user nobody nogroup; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream gateway { %s keepalive 32; }
  server {
    listen 127.0.0.1:%d;
    proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    location / { proxy_pass http://gateway; }
  }
}
"""


async def test_a_rolling_restart_behind_nginx_fails_no_call_and_cuts_no_stream(system, tmp_path):
    text, port = "word " * 40, free_port()
    async with ScriptedProvider(lambda request: Say(text, pace_s=0.1)) as provider:
        config = crm_config(system.url, {"providers": {"p": provider.config()}, "agents": {"support": {"models": "*"}}})
        async with running_cluster(config, tmp_path) as cluster:
            servers = "".join(f"server {node.url.removeprefix('http://')} fail_timeout=1s; " for node in cluster.nodes)
            (tmp_path / "nginx.conf").write_text(NGINX % (servers, port))
            front, streams = type(cluster.nodes[0])(tmp_path / "front", cluster.nodes[0].http), []
            front.url = f"http://127.0.0.1:{port}"

            async def keep_streaming():
                request = {"model": "p/m", "messages": [{"role": "user", "content": "hi"}], "stream": True}
                while not restarts.done():
                    async with front.http.post(
                        f"{front.url}/v1/chat/completions", json=request, headers={"Authorization": f"Bearer {KEY}"}
                    ) as response:
                        streams.append(await response.text())

            async def restart_each():
                await until(lambda: len(provider.requests) >= 6)
                for node in cluster.nodes:
                    await node.stop(signal.SIGTERM)
                    assert (node.process.returncode, await node.start()) == (0, True)
                    await asyncio.sleep(1.5)

            options = ("-p", tmp_path, "-e", "stderr", "-c", tmp_path / "nginx.conf")
            with running("nginx", *options, folder=tmp_path, ready=answers(port, "/healthz")):
                restarts = asyncio.create_task(restart_each())
                calls = calling([front], restarts, pause_s=0.005)
                outcomes, *_ = await asyncio.gather(calls, *(keep_streaming() for _ in range(6)))
    assert set(outcomes.values()) == {"ok"}
    assert all(stream.count("word") == 40 and '"finish_reason":"stop"' in stream for stream in streams)
    print(len(outcomes), "calls and", len(streams), "streams")
