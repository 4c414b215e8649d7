import asyncio
import json
import os
import pty
import re
import shutil
import signal
from subprocess import PIPE

import aiohttp
import pytest

from seamreach import Agent, Reach, Seam
from seamreach.cli.demo.stage import connected, staged
from seamreach.cli.demo.story import incident
from seamreach.reach.writes.inbox import Inbox
from seamreach.runtime.operations.states import system_states
from seamreach.testing import Call, Say, ScriptedProvider
from tests.support.cli import COMMAND, seamreach
from tests.support.gateway import refusal


async def test_without_a_terminal_it_tells_the_story_exits_and_leaves_nothing(tmp_path):
    outcome = await seamreach("demo", cwd=tmp_path, env={"TMPDIR": str(tmp_path)}, cold=True)

    assert (outcome.code, outcome.err, list(tmp_path.iterdir())) == (0, "", [])
    story = " ".join(outcome.out.split())
    for part in (
        "scripted",
        "paid $480 twice",
        "✓ allowed",
        "✗ refused invalid_params",
        "✗ refused denied",
        "case E-301",
        "? unknown outcome_unknown",
        "✗ refused degraded",
    ):
        assert part in story
    assert "crm.ticket.escalate" in story.partition("One trace")[2]
    assert "\x1b" not in story


async def test_the_scripted_model_acts_on_what_the_tools_return():
    async with (
        staged(pace_s=0) as stage,
        Seam(stage.config) as seam,
        Reach(stage.gateway_url, key=stage.keys["ticket-agent"]) as reach,
    ):
        agent = Agent(seam, reach=reach)
        small, missing = await agent.run("Work T-1043."), await agent.run("Work T-1.")

    assert small.text == "Contoso Freight paid $45 twice for order O-5201. I refunded P-7005 as R-301."
    assert "T-1 is not among the tickets" in missing.text


async def test_in_the_incident_the_analyst_trips_the_breaker_and_one_write_lands_in_the_inbox():
    async with staged(pace_s=0) as stage, connected(stage) as traffic:
        await incident(stage, traffic)
        offered = await refusal(traffic.reach["ticket-agent"].invoke("billing.invoice.list", {"customer": "C-10086"}))
        await stage.gateway.services.audit.flush()
        billing = next(each for each in (await system_states(stage.gateway)).connectors if each.name == "billing")
        inbox = await Inbox(stage.gateway.services.store).page()

    assert (billing.breaker.state, billing.load[0].of["agent"]) == ("open", "analyst")
    assert (offered.code, list(offered.alternatives)) == ("degraded", ["data.payments.list"])
    assert [(item.kind, item.action) for item in inbox.items] == [("unknown", "billing.credit.create")]


async def test_model_replaces_the_script(tmp_path):
    async with ScriptedProvider([Say(calls=[Call("crm_ticket_read", {"id": "T-1042"})]), "My own words."]) as provider:
        (tmp_path / "seamreach.yaml").write_text(json.dumps({"providers": {"own": provider.config("anthropic")}}))
        outcome = await seamreach("demo", "--once", "--model", "own/model", cwd=tmp_path)

    assert outcome.code == 0
    assert "My own words." in outcome.out
    assert "scripted" not in outcome.out


@pytest.mark.skipif(not shutil.which("curl"), reason="one of the suggested commands is curl")
async def test_in_a_terminal_it_serves_live_traffic_and_the_suggested_commands_until_ctrl_c(tmp_path):
    keyboard, terminal = pty.openpty()
    env = os.environ | {"TERM": "dumb", "TMPDIR": str(tmp_path)}
    demo = await asyncio.create_subprocess_exec(*COMMAND, "demo", stdout=terminal, stderr=PIPE, cwd=tmp_path, env=env)
    os.close(terminal)
    try:
        shown = b""
        while b"Ctrl-C" not in shown:
            shown += await asyncio.to_thread(os.read, keyboard, 65536)
        commands = re.findall(r"^    (.*?)\r$", shown.decode().partition("Try it yourself")[2], re.MULTILINE)
        shell = await asyncio.create_subprocess_exec("sh", "-ec", "\n".join(commands), stdout=PIPE, stderr=PIPE)
        out, err = await shell.communicate()
        assert shell.returncode == 0, err
        for answer in (b"P-7005", b"two charges", b"denied"):
            assert answer in out
        url, key = re.search(r"(http://\S+)/console/#key=(\S+)", shown.decode()).groups()
        async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {key}"}) as http, asyncio.timeout(30):
            while True:
                found = await (await http.get("/admin/calls?action=crm.customer.read&agent=sales-agent")).json()
                if found["records"]:
                    break
                await asyncio.sleep(0.05)
        demo.send_signal(signal.SIGINT)
        assert (await demo.stderr.read(), await demo.wait()) == (b"", 0)
    finally:
        if demo.returncode is None:
            demo.kill()
        os.close(keyboard)
    assert list(tmp_path.iterdir()) == []
