"""A server that opens a session properly, and then answers a call in ways that the SDK's own server never would."""

import json
from contextlib import asynccontextmanager

import pytest

from tests.support.downstream import RESET, Answer, downstream
from tests.support.gateway import KEY, refusal, running_gateway
from tests.support.ports import free_port

DONE = {"content": [{"type": "text", "text": "done"}]}
STREAM = {"Content-Type": "text/event-stream"}


def reply(request, **outcome):
    return {"jsonrpc": "2.0", "id": request.json["id"], **outcome}


@asynccontextmanager
async def scripted(*answers):
    """Yields its URL, and the calls that it got. After `answers`, each call succeeds."""
    calls, script = [], list(answers)

    def answer(request):
        if request.method != "POST":
            return Answer(status=404)
        match request.json["method"]:
            case "initialize":
                info = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "orders", "version": "1"}}
                result = info | {"capabilities": {"tools": {}}}
                return Answer(reply(request, result=result), headers={"Mcp-Session-Id": f"s{len(calls)}"})
            case "tools/list":
                tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("set", "a_b", "a/b")]
                return Answer(reply(request, result={"tools": tools}))
            case "tools/call":
                calls.append(request)
                given = script.pop(0) if script else Answer(reply(request, result=DONE))
                return given(request) if callable(given) else given
        return Answer(status=400 if "id" in request.json else 202)

    async with downstream() as server:
        server.default = answer
        yield server.url, calls


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (RESET, "outcome_unknown"),
        (Answer(status=502), "outcome_unknown"),
        (Answer(status=202), "outcome_unknown"),
        (Answer(b"<html>", headers={"Content-Type": "text/html"}), "outcome_unknown"),
        (Answer(b'{"jsonrpc": "2', headers={"Content-Type": "application/json"}), "outcome_unknown"),
        (Answer(b": open\n\n", headers=STREAM), "outcome_unknown"),
        (Answer(b"id: 1\nretry: 1\ndata:\n\n", headers=STREAM), "outcome_unknown"),  # resuming it gets a 404
        (Answer(status=302, headers={"Location": "/done"}), "outcome_unknown"),
        (lambda request: Answer(reply(request, result={"content": 7})), "outcome_unknown"),
        (lambda request: Answer(reply(request, error={"code": -32602, "message": "no"})), "upstream_rejected"),
        (Answer(status=403), "upstream_rejected"),
        (Answer(status=401), "upstream_failed"),
    ],
)
async def test_a_write_is_sent_once_and_is_in_doubt_unless_the_server_turned_it_away(gateway, answer, code):
    async with scripted(answer) as (url, calls), gateway(url=url) as served:
        assert ((await refusal(served.reach.invoke("orders.set"))).code, len(calls)) == (code, 1)
        assert await served.reach.invoke("orders.set", {"next": True}) == DONE


@pytest.mark.parametrize(
    "answer", [Answer(status=404), Answer(status=400), Answer(status=307, headers={"Location": "/b"})]
)
async def test_a_call_that_was_turned_away_unread_is_sent_again_under_the_same_key(gateway, answer):
    async with scripted(answer) as (url, calls), gateway(url=url) as served:
        assert await served.reach.invoke("orders.set") == DONE
    first, second = (call.json["params"]["_meta"]["seamreach/idempotency_key"] for call in calls)
    assert first == second


async def test_the_servers_wait_is_passed_on(gateway):
    async with scripted(Answer(status=429, headers={"Retry-After": "90"})) as (url, _), gateway(url=url) as served:
        error = await refusal(served.reach.invoke("orders.set"))
    assert (error.code, error.retryable, error.retry_after_ms) == ("upstream_rejected", True, 90_000)


async def test_a_dead_server_hides_no_other_servers_tools(tmp_path):
    def streamed(request):
        return Answer(f"data:{json.dumps(reply(request, result=DONE))}\r\n\r\n".encode(), headers=STREAM)

    async with scripted(streamed) as (url, _):
        urls = {"dead": f"http://127.0.0.1:{free_port()}", "orders": url}
        connectors = {name: {"type": "mcp", "url": each} for name, each in urls.items()}
        config = {"connectors": connectors, "agents": {"a": {"key": KEY, "allow": "*"}}}
        async with running_gateway(config, tmp_path) as served:
            assert await served.reach.invoke("orders.set") == DONE


async def test_two_tools_that_would_share_a_name_are_reported(gateway, caplog):
    async with scripted() as (url, calls), gateway(url=url) as served:
        await served.reach.invoke("orders.a_b")
    assert (calls[0].json["params"]["name"], '"a_b" is left out' in caplog.text) == ("a/b", True)


async def test_a_tools_own_errors_do_not_open_the_breaker(gateway):
    refusals = [lambda request: Answer(reply(request, result=DONE | {"isError": True}))] * 6
    async with scripted(*refusals) as (url, _), gateway(url=url) as served:
        codes = {(await refusal(served.reach.invoke("orders.set", {"n": n}))).code for n in range(6)}
        assert (codes, await served.reach.invoke("orders.set")) == ({"upstream_rejected"}, DONE)
