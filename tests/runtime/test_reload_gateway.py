import asyncio
import json
import signal

from seamreach import BaseConnector, Gateway, Reach
from tests.support.clock import on_fake_clock
from tests.support.downstream import Answer, downstream, until
from tests.support.gateway import crm_config, gateway_process, refusal, running_gateway

CONTACT = {"id": "C-1"}


def moved(path):
    return {"connectors": {"crm": {"actions": {"crm.contact.read": {"path": path + "/{id}"}}}}}


async def goes_to(reach, system, target):
    async with asyncio.timeout(10):
        while True:
            await reach.invoke("crm.contact.read", CONTACT)
            if system.requests[-1].target == target:
                return
            await asyncio.sleep(0.02)


async def test_a_running_call_finishes_on_its_config_and_counters_carry_over(tmp_path):
    file, budget = tmp_path / "seamreach.yaml", {"actions": "crm.*", "calls": 2, "per": "month"}
    async with downstream() as system:
        limited = {"agents": {"support": {"budgets": [budget]}}}
        file.write_text(json.dumps(crm_config(system.url, limited)))
        async with running_gateway(file, tmp_path) as served:
            system.script(Answer("slow", delay_s=0.3))
            running = asyncio.create_task(served.reach.invoke("crm.contact.read", CONTACT))
            await until(lambda: system.requests)
            file.write_text(json.dumps(crm_config(system.url, limited, moved("/v2"))))
            await served.gateway.reload()
            await served.reach.invoke("crm.contact.read", CONTACT)
            assert await running == "slow"
            assert (await refusal(served.reach.invoke("crm.contact.read", CONTACT))).code == "budget_exhausted"
    assert [request.target for request in system.requests] == ["/contacts/C-1", "/v2/C-1"]


async def test_a_local_reach_follows_its_file(tmp_path):
    file = tmp_path / "seamreach.yaml"
    async with downstream() as system:
        file.write_text(json.dumps(crm_config(system.url)))
        async with Reach.local(file, agent="support") as reach:
            await goes_to(reach, system, "/contacts/C-1")
            file.write_text(json.dumps(crm_config(system.url, moved("/v2"))))
            await goes_to(reach, system, "/v2/C-1")


async def test_the_server_survives_a_bad_edit_and_reloads_on_sighup(tmp_path):
    file = tmp_path / "seamreach.yaml"
    async with downstream() as system:
        config = crm_config(system.url, {"connectors": {"crm": {"identities": {"writer": {"bearer": "file://late"}}}}})
        async with gateway_process(crm_config(system.url), tmp_path) as served:
            file.write_text(json.dumps(config).replace("/contacts", "/v2"))
            complaint = (await served.process.stderr.readline()).decode()
            assert ("rejected" in complaint, "seamreach.yaml:1" in complaint) == (True, True)
            await goes_to(served.reach, system, "/contacts/C-1")
            (tmp_path / "late").write_text("a-late-token")  # the config itself does not change
            served.process.send_signal(signal.SIGHUP)
            await goes_to(served.reach, system, "/v2/C-1")


class Counted(BaseConnector):
    live = 0

    def declare_actions(self):
        return {}

    def __init__(self, *arguments):
        super().__init__(*arguments)
        Counted.live += 1

    def invoke(self, action, params, context):
        raise NotImplementedError

    def close(self):
        Counted.live -= 1


@on_fake_clock
async def test_an_unchanged_connector_is_kept_and_a_replaced_one_is_closed(tmp_path):
    config = {"connectors": {name: {"type": f"{__name__}:Counted"} for name in ("kept", "edited")}}
    async with Gateway(config, data=tmp_path) as gateway:
        kept = gateway.snapshot.catalog.connectors["kept"]
        for timeout_ms in range(1, 4):
            config["connectors"]["edited"]["timeout_ms"] = timeout_ms
            await gateway.reload()
        config["connectors"] |= {"new": {"type": f"{__name__}:Counted"}, "bad": {"type": "nothing"}}
        await gateway.reload(quietly=True)
        await asyncio.sleep(10)
        assert (gateway.snapshot.catalog.connectors["kept"], Counted.live, gateway.source.version) == (kept, 2, 4)
    assert Counted.live == 0


class SlowToList(BaseConnector):
    def declare_actions(self):
        return {}

    async def discover(self):
        await asyncio.sleep(3)
        return {"shop.list": {"effect": "read"}}

    async def invoke(self, action, params, context):
        return self.settings.timeout_ms


@on_fake_clock
async def test_editing_a_connector_never_hides_the_actions_that_its_system_names(tmp_path):
    def write(timeout_ms):
        shop = {"type": f"{__name__}:SlowToList", "timeout_ms": timeout_ms}
        agent = {"key": "key-0123456789", "allow": ["*"]}
        file.write_text(json.dumps({"connectors": {"shop": shop}, "agents": {"support": agent}}))

    file, answers = tmp_path / "seamreach.yaml", []
    write(1000)
    async with Reach.local(file, agent="support", data=tmp_path) as reach:
        await reach.invoke("shop.list")
        write(20_000)
        for _ in range(100):
            answers.append(await reach.invoke("shop.list"))
            await asyncio.sleep(0.1)
    assert list(dict.fromkeys(answers)) == [1000, 20_000]
