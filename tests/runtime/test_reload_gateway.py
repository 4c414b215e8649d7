import asyncio
import json
import signal

import pytest

from seamreach import BaseConnector, ConfigError, Gateway, Reach, Seam
from seamreach.runtime.gateway import check_config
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


@pytest.mark.parametrize("is_removed", [False, True])
async def test_a_retry_keeps_the_instances_and_settings_that_its_call_began_with(tmp_path, is_removed):
    async with downstream() as old, downstream() as new:
        config = crm_config(old.url, {"connectors": {"crm": {"backoff_ms": 1}}})
        async with running_gateway(config, tmp_path) as served:
            old.script(Answer(status=503, delay_s=0.3), Answer("old"))
            running = asyncio.create_task(served.reach.invoke("crm.contact.read", CONTACT))
            await until(lambda: old.requests)
            config["connectors"]["crm"] = config["connectors"]["crm"] | {"base_url": new.url, "backoff_ms": 60_000}
            config |= {"connectors": {}, "agents": {}} if is_removed else {}
            await served.gateway.reload()
            assert (await running, new.requests) == ("old", [])


WHOLE = """\
agents:
  a:
    allow: [crm.read, crm.pay]
    policies:
      - {actions: crm.pay, approval: true}
    budgets:
      - actions: crm.*
        per: day
        calls: 100
"""


@pytest.mark.parametrize(
    ("edited", "waits"),
    [
        (WHOLE[: WHOLE.index("    policies")], True),
        (WHOLE[:-2], True),
        (WHOLE.replace("100", "500")[:-2], True),
        (WHOLE.replace(", crm.pay]", "]"), True),
        (WHOLE.replace(", approval: true", ""), True),
        (WHOLE.replace("100", "10"), False),
        (WHOLE.replace("[crm.read", "[crm.new, crm.read"), False),
        (WHOLE + "  b: {}\n", False),
    ],
)
@pytest.mark.parametrize("how", ["in place", "by rename", "with a reload"])
@on_fake_clock
async def test_an_edit_in_place_that_removes_something_waits_until_the_file_is_still(tmp_path, edited, waits, how):
    files = [tmp_path / "base.yaml", tmp_path / "top.yaml"]
    for file in files:  # the merged config keeps every key that the top file loses
        file.write_text(WHOLE)
    async with Gateway(files, data=tmp_path) as gateway:
        (saved := tmp_path / "draft" if how == "by rename" else files[1]).write_text(edited)
        saved.rename(files[1])
        if how == "with a reload":
            await gateway.reload(quietly=True)  # as SIGHUP does
            assert gateway.source.version == 2
        await asyncio.sleep(2.5)
        assert (gateway.source.version == 1) == (waits and how == "in place")
        await asyncio.sleep(1.5)
        assert gateway.source.version > 1


@pytest.mark.parametrize(
    "edit",
    [
        {"providers": {"openai": {"api_key": "env://NOT_SET"}}},
        {"providers": {"openai": {"api_key": "sk-0123456789", "headers": {"X-Team": "file://absent"}}}},
        {"providers": {"openai": {}}},
        {"agents": {"a": {"key": "env://NOT_SET"}}},
        {"notify": {"webhook": "env://NOT_SET"}},
        {"connectors": {"tools": {"type": "mcp", "command": "true", "env": {"TOKEN": "env://NOT_SET"}}}},
    ],
)
async def test_a_reload_refuses_a_new_secret_that_cannot_be_read(tmp_path, edit):
    config = {"providers": {"openai": {"api_key": "sk-0123456789"}}, "agents": {"a": {}}}
    async with Gateway(config, data=tmp_path) as gateway, Seam(config, agent="a", data=tmp_path) as metered:
        plain = Seam(config)
        assert await metered.check() == []
        config |= edit
        for reloading in (gateway, metered, *([plain] if "providers" in edit else [])):
            with pytest.raises(ConfigError, match=r"NOT_SET|absent|no API key"):
                await reloading.reload()
        assert await metered.check() == await plain.check() == []
    if "providers" not in edit:
        with pytest.raises(ConfigError, match="NOT_SET"):
            await check_config(config)


async def test_a_secret_that_was_missing_already_holds_up_no_edit():
    config = {"providers": {"openai": {"api_key": "env://NOT_SET"}}}
    async with Seam(config) as seam:
        config["providers"] |= {"anthropic": {"api_key": "sk-0123456789"}}
        await seam.reload()
        assert len(await seam.check()) == 1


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
