import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from seamreach import Reach, SeamreachError
from seamreach.core.exact_json import ExactFloat
from seamreach.testing import Call, Say
from tests.support.cli import seamreach
from tests.support.gateway import ADMIN_KEY, KEY

ADD = Call("notes_add", {"text": "hello"}, id="always-the-same")
needs_approval = pytest.mark.parametrize("policies", [[{"actions": "notes.add", "approval": True}]])


async def test_granted_actions_are_tools_and_a_run_is_one_trace(scripted, gateway, reach, notes):
    agent, provider = await scripted([Say(calls=[ADD]), Say(calls=[ADD]), "Kept."], reach=reach)
    events = [event async for event in agent.stream("Note it twice.", user_stamp="night-shift")]

    tools = provider.requests[0].request.tools
    assert [(tool.name, tool.parameters["type"]) for tool in tools] == [
        ("notes_add", "object"),
        ("notes_count", "object"),
    ]
    assert notes() == ["hello", "hello"]
    request_ids = [event.request_id for event in events if event.type == "tool_result"]
    records = await gateway.services.audit.by_trace(events[-1].trace_id)
    assert [(each.request_id, each.user_stamp) for each in records] == [(each, "night-shift") for each in request_ids]
    assert len(set(request_ids)) == 2


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic", "bedrock", "gemini"])
async def test_a_number_keeps_every_digit_from_the_model_to_the_system_and_back(scripted, tmp_path, protocol):
    amount, received = '{"amount":99999999999999.99}', []

    async def pay(request):
        received.append(await request.text())
        return web.Response(text=received[-1], content_type="application/json")

    app = web.Application()
    app.router.add_post("/pay", pay)
    most = ExactFloat("99999999999999.999")
    params = {"type": "object", "properties": {"amount": {"type": "number", "maximum": most}}}
    actions = {"bank.pay": {"method": "POST", "path": "/pay", "params": params}}
    async with TestServer(app) as bank:
        config = {
            "connectors": {"bank": {"type": "http", "base_url": str(bank.make_url("")), "actions": actions}},
            "agents": {"clerk": {"key": KEY, "allow": ["bank.pay"]}},
        }
        async with Reach.local(config, agent="clerk", data=tmp_path / "data") as reach:
            script = [Say(calls=[Call("bank_pay", amount)]), "Paid."]
            agent, provider = await scripted(script, protocol=protocol, reach=reach, sessions=tmp_path)
            await agent.run("Pay.", session="s")

    _, call, result, _ = await agent.history("s")
    assert (received, call.tool_calls[0].arguments, result.content[0].text) == ([amount], amount, amount)
    assert provider.requests[1].request.messages[2].content[0].text == amount


async def test_a_refusal_goes_back_to_the_model(scripted, reach, notes):
    calls = [Call("notes_add", {"text": 7}), Call("notes_clear")]
    agent, _ = await scripted([Say(calls=calls), "Sorry."], reach=reach)
    refused, ungranted = [event async for event in agent.stream("Go.") if event.type == "tool_result"]

    assert (refused.is_error, refused.code, ungranted.code, notes()) == (True, "invalid_params", "unknown_tool", [])
    assert "string" in refused.text


async def test_a_function_may_not_share_an_actions_tool_name(scripted, reach):
    def notes_add(): ...

    agent, provider = await scripted([], reach=reach, tools=[notes_add])
    with pytest.raises(SeamreachError, match=r"notes_add and the action notes\.add"):
        await agent.run("Go.")
    assert provider.requests == []


async def test_two_stores_with_one_session_name_both_write(scripted, reach, notes, tmp_path):
    for folder in ("one", "two"):
        agent, _ = await scripted([Say(calls=[ADD]), "Kept."], reach=reach, sessions=tmp_path / folder)
        await agent.run("Note it.", session="s-42")
    assert notes() == ["hello", "hello"]


@needs_approval
@pytest.mark.parametrize("wait", [0, 60])
async def test_a_run_waits_for_an_approval_or_ends_and_resumes(scripted, reach, gateway_url, notes, tmp_path, wait):
    agent, _ = await scripted([Say(calls=[ADD]), "Kept."], reach=reach, sessions=tmp_path, approval_wait=wait)
    async for event in agent.stream("Note it.", session="s"):
        if event.type == "approval_required":
            assert notes() == []
            command = ("pending", "approve", event.approval_id, "--url", gateway_url)
            assert (await seamreach(*command, cwd=tmp_path, env={"SEAMREACH_ADMIN_KEY": ADMIN_KEY})).code == 0

    assert event.reason == ("stop" if wait else "approval_required")
    assert ((await agent.run(session="s")).text, notes()) == ("Kept.", ["hello"])


@needs_approval
async def test_a_new_prompt_closes_a_call_that_awaits_approval(scripted, reach, notes, tmp_path):
    agent, _ = await scripted([Say(calls=[ADD]), "Dropped."], reach=reach, sessions=tmp_path)
    await agent.run("Note it.", session="s")
    result = await agent.run("Never mind.", session="s")
    assert ("did not run" in result.messages[2].content[0].text, notes()) == (True, [])
