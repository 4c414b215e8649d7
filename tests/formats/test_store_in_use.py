"""What a released gateway had counted, held and sealed in its store still has its effect after an upgrade.

The sample was written on the fake clock, so it never grows old. `clients.json` is what that gateway's clients kept.
"""

import asyncio
import json
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
import yaml

from seamreach.testing import ScriptedProvider
from tests.support.clock import on_fake_clock
from tests.support.downstream import downstream
from tests.support.gateway import running_gateway

SAMPLE = Path(__file__).parent / "samples/in-use-1"
CLIENTS = json.loads((SAMPLE / "clients.json").read_text("utf-8"))
KEY_OF = "key-of-the-agent-"
CLERK, APPROVER = KEY_OF + "clerk", CLIENTS["keys"]["approver"]
USER = "李雷"
DAY_S = 86_400


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """Serves the sample's store, some time after it was begun. The gateway has a new `bank` and `provider`."""
    (tmp_path / ".seamreach").mkdir()
    with closing(sqlite3.connect(tmp_path / ".seamreach/seamreach.db")) as database:
        database.executescript("PRAGMA synchronous = OFF;" + (SAMPLE / "database.sql").read_text("utf-8"))
    config = yaml.safe_load((SAMPLE / "seamreach.yaml").read_text("utf-8"))

    @asynccontextmanager
    async def serve(*, after_s=30):
        await asyncio.sleep(after_s)
        async with downstream() as bank, ScriptedProvider(lambda _: "Sunny.") as provider:
            monkeypatch.setenv("http_proxy", provider.url)
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            config["connectors"]["bank"]["base_url"] = bank.url
            async with running_gateway(config, tmp_path) as gateway:
                gateway.bank, gateway.provider = bank, provider
                yield gateway

    return serve


def outcome(answer):
    return answer["error"]["code"] if "error" in answer else "ok"


async def act(gateway, key, user=None):
    _, answer = await gateway.invoke("bank.rate", key=key, context={"user_stamp": user})
    return outcome(answer)


async def ask(gateway, key, user=None):
    body = {"model": "vendor/m", "max_tokens": 10, "messages": [{"role": "user", "content": "Hi"}], "user": user}
    _, answer = await gateway.request("/v1/chat/completions", body, key=key)
    return outcome(answer)


async def send_again(gateway, first_id, request_id, key=CLERK):
    """Sends the very text of one of the sample's writes, so that no number in it is rounded here."""
    body = f'{{"request_id":"{request_id}",{CLIENTS["calls"][first_id]}}}'
    _, answer = await gateway.request("/v1/invoke", body.encode(), key=key)
    return answer


SPENT = [
    (act, KEY_OF + "by-minute", None),
    (act, KEY_OF + "by-hour", None),
    (act, KEY_OF + "by-day", USER),
    (ask, KEY_OF + "by-week", None),
    (ask, KEY_OF + "by-month", USER),
    (act, KEY_OF + "by-burst", None),
    (act, KEY_OF + "by-both", None),
    (ask, KEY_OF + "by-both", None),
    (act, CLIENTS["keys"]["staff"], None),
]


@on_fake_clock
async def test_spent_budgets_stay_spent_until_their_periods_end(upgraded):
    async with upgraded() as gateway:
        assert [await call(gateway, key, user) for call, key, user in SPENT] == ["budget_exhausted"] * len(SPENT)
        assert await act(gateway, KEY_OF + "by-day", "another user") == "ok"
        assert await ask(gateway, KEY_OF + "by-month", "another user") == "ok"
    async with upgraded(after_s=7 * DAY_S) as gateway:
        assert [await call(gateway, key, user) for call, key, user in SPENT] == ["ok"] * len(SPENT)


@on_fake_clock
async def test_stored_keys_keep_their_holders_their_revocation_and_their_expiry(upgraded):
    keys = CLIENTS["keys"]
    async with upgraded() as gateway:
        assert (await send_again(gateway, "paid", "paid", keys["clerk"]))["data"] == {"receipt": "r-1"}
        assert await act(gateway, keys["revoked"]) == "unauthenticated"
        assert (await gateway.request("/admin/pending", key=APPROVER))[0] == 200
        assert (await gateway.request("/admin/keys", {"name": "new", "agent": "clerk"}, key=APPROVER))[0] == 403
    async with upgraded(after_s=90 * DAY_S) as gateway:
        assert await act(gateway, keys["clerk"]) == "unauthenticated"


@on_fake_clock
async def test_a_waiting_approval_can_be_given_and_lets_its_call_through(upgraded):
    approval = CLIENTS["pending"]["waiting"]
    async with upgraded() as gateway:
        assert (await send_again(gateway, "waiting", "new"))["error"]["details"]["approval_id"] == approval
        _, item = await gateway.request(f"/admin/pending/{approval}", {"verdict": "approved"}, key=APPROVER)
        assert (item["params"]["amount"], item["user_stamp"]) == (40.1, USER)
        assert outcome(await send_again(gateway, "waiting", "new")) == "ok"
        assert [request.json for request in gateway.bank.requests] == [item["params"]]


@pytest.mark.parametrize("first_id", ["unknown", "unknown-rounded"])
@on_fake_clock
async def test_an_unknown_outcome_still_holds_its_call_back(upgraded, first_id):
    async with upgraded(after_s=DAY_S) as gateway:
        assert outcome(await send_again(gateway, first_id, first_id)) == "outcome_unknown"
        held = await send_again(gateway, first_id, "new")
        assert (outcome(held), held["error"]["details"]["first_request_id"]) == ("outcome_unknown", first_id)
        assert not gateway.bank.requests
        path = f"/admin/pending/{CLIENTS['pending'][first_id]}"
        await gateway.request(path, {"verdict": "not_happened"}, key=APPROVER)
        assert outcome(await send_again(gateway, first_id, "new")) == "ok"


@on_fake_clock
async def test_writes_that_ended_are_answered_from_the_store(upgraded):
    async with upgraded() as gateway:
        assert (await send_again(gateway, "paid", "paid"))["data"] == {"receipt": "r-1"}
        assert (await send_again(gateway, "paid-rounded", "paid-rounded"))["data"] == {"receipt": "r-2"}
        assert (await send_again(gateway, "settled", "settled"))["data"]["settled"]
        assert (await send_again(gateway, "settled", "new"))["data"]["settled"]
        assert outcome(await send_again(gateway, "settled", "paid")) == "request_conflict"
        assert not gateway.bank.requests


@pytest.mark.parametrize(
    ("after_s", "returned"),
    [(30, CLIENTS["answer"][1:]), (DAY_S, CLIENTS["answer"])],
    ids=["from the stored row", "from the token once the row has expired"],
)
@on_fake_clock
async def test_reasoning_goes_back_to_its_provider(upgraded, after_s, returned):
    result = {"type": "tool_result", "tool_use_id": returned[-1]["id"], "content": "Sunny"}
    turns = [("user", "How is Paris?"), ("assistant", returned), ("user", [result])]
    body = {
        "model": "vendor/m",
        "max_tokens": 2000,
        "messages": [{"role": role, "content": content} for role, content in turns],
        "tools": [{"name": "weather", "input_schema": {"type": "object"}}],
    }
    async with upgraded(after_s=after_s) as gateway:
        gateway.provider.strict = False  # this provider did not issue the signature
        await gateway.request("/v1/messages", body, key=CLERK)
        thinking = gateway.provider.requests[0].body["messages"][1]["content"][0]
    assert thinking == {"type": "thinking", "thinking": "I should look it up.", "signature": "scripted-signature-6"}
