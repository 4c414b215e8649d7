"""When a drain's time ends, each request is still told what became of it."""

import asyncio
import json
import time

import aiohttp
import pytest

from seamreach import Gateway
from seamreach.server.run import serving
from tests.support.clock import on_fake_clock
from tests.support.downstream import HANG, Answer, downstream
from tests.support.gateway import KEY, Served, crm_config

CREATE, READ = "crm.ticket.create", "crm.contact.read"
WRITE_S = 5
DONE = Answer({"id": 7}, delay_s=WRITE_S)


async def answers_across_a_drain(folder, path, *bodies, write=DONE, max_concurrency=256):
    """Posts the bodies, and drains for a second while reads hang. Gives the answers, and the writes that were sent."""
    settings = {"server": {"drain_ms": 1000}, "connectors": {"crm": {"max_concurrency": max_concurrency}}}
    async with downstream() as crm, Gateway(crm_config(crm.url, settings), data=folder) as gateway:
        crm.default = lambda request: HANG if request.method == "GET" else write
        async with aiohttp.ClientSession() as http:
            async with serving(gateway) as url:
                asking, began = [], time.monotonic()
                for body in bodies:
                    asking.append(asyncio.create_task(Served(url, http, None).request(path, body, key=KEY)))
                    await asyncio.sleep(0.2)
            assert time.monotonic() - began < WRITE_S + 1, "only a write is waited for"
            answers = [answer for _, answer in await asyncio.gather(*asking)]
    return answers, [request for request in crm.requests if request.method == "POST"]


def outcome(answer):
    return answer["data"] if answer["ok"] else (answer["error"]["code"], answer["error"]["retryable"])


def tool_call(action, **arguments):
    params = {"name": action.replace(".", "_"), "arguments": arguments}
    return {"jsonrpc": "2.0", "id": action, "method": "tools/call", "params": params}


@pytest.mark.parametrize(
    ("write", "expected"), [(DONE, {"id": 7}), (Answer(reset=True, delay_s=WRITE_S), ("outcome_unknown", False))]
)
@on_fake_clock
async def test_a_running_write_is_answered_and_a_queued_one_is_refused(tmp_path, write, expected):
    bodies = [{"action": CREATE, "params": {"n": number}} for number in range(2)]
    answers, sent = await answers_across_a_drain(tmp_path, "/v1/invoke", *bodies, write=write, max_concurrency=1)
    assert (list(map(outcome, answers)), len(sent)) == ([expected, ("overloaded", True)], 1)


@pytest.mark.parametrize("write", [DONE, Answer({"id": 7})], ids=["running", "ended"])
@on_fake_clock
async def test_a_batch_gives_its_writes_result_and_starts_no_more(tmp_path, write):
    calls = [
        {"id": "write", "action": CREATE},
        {"id": "read", "action": READ, "params": {"id": "C-1"}},
        {"id": "after-read", "action": CREATE, "params": {"n": 2}, "after": ["read"]},
        {"id": "after-write", "action": READ, "params": {"id": "C-2"}, "after": ["write"]},
    ]
    [answer], sent = await answers_across_a_drain(tmp_path, "/v1/batch", {"calls": calls}, write=write)
    outcomes = list(map(outcome, answer["results"].values()))
    assert (outcomes, len(sent)) == ([{"id": 7}, ("overloaded", True), ("skipped", False), ("overloaded", True)], 1)


@on_fake_clock
async def test_mcp_gives_a_writes_result_alone_and_in_a_batch(tmp_path):
    bodies = tool_call(CREATE, n=1), [tool_call(CREATE, n=2), tool_call(READ, id="C-1")]
    [alone, [in_batch, read]], sent = await answers_across_a_drain(tmp_path, "/mcp", *bodies)
    assert [json.loads(answer["result"]["content"][0]["text"]) for answer in (alone, in_batch)] == [{"id": 7}] * 2
    assert read["result"]["isError"] and "shutting down" in read["result"]["content"][0]["text"]
    assert len(sent) == 2


@on_fake_clock
async def test_a_read_that_is_cut_may_be_sent_again(tmp_path):
    body = {"action": READ, "params": {"id": "C-1"}, "request_id": "read-1"}
    [answer], _ = await answers_across_a_drain(tmp_path, "/v1/invoke", body)
    assert (outcome(answer), answer["request_id"]) == (("overloaded", True), "read-1")


@on_fake_clock
async def test_mcp_refuses_a_read_that_is_cut_alone_and_in_a_batch(tmp_path):
    read = tool_call(READ, id="C-1")
    [alone, [in_batch]], _ = await answers_across_a_drain(tmp_path, "/mcp", read, [read])
    for answer in (alone, in_batch):
        error = answer["result"]["structuredContent"]["error"]
        assert (answer["id"], error["code"], error["retryable"]) == (READ, "overloaded", True)
