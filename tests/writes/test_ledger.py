import asyncio
import json
import time
from itertools import permutations

import pytest

from seamreach.core.store import CommitInDoubt
from seamreach.reach.writes.ledger import write_state
from seamreach.runtime.gateway import Gateway
from tests.support.cli import seamreach
from tests.support.clock import on_fake_clock
from tests.support.downstream import HANG, RESET, Answer, downstream, until
from tests.support.gateway import ADMIN_KEY, TOKEN, crm_config, running_gateway
from tests.support.ports import free_port

CREATE, TICKET = "crm.ticket.create", {"subject": "printer", "floor": 2}
AMOUNTS = "99999999999999.98", "99999999999999.99", "99999999999999.991"
APPROVAL = {"agents": {"support": {"policies": [{"actions": "crm.*", "approval": True}]}}}


async def create(served, params=TICKET, **envelope):
    _, answer = await served.invoke(CREATE, params, **envelope)
    return answer["data"] if answer["ok"] else answer["error"]["code"]


async def waiting(served):
    return (await served.request("/admin/pending", key=ADMIN_KEY))[1]["items"]


async def decide(served, identifier, verdict):
    async with asyncio.timeout(20):
        while True:
            status, answer = await served.request(f"/admin/pending/{identifier}", {"verdict": verdict}, key=ADMIN_KEY)
            if status == 200 or answer["error"]["code"] != "in_progress":
                return status
            await asyncio.sleep(0.05)


def statement(sql):
    yield sql, ()


async def test_a_request_id_is_sent_once_by_gateways_that_share_a_store(crm, tmp_path):
    crm.default = Answer({"id": 7}, delay_s=0.05)
    config = crm_config(crm.url)
    async with running_gateway(config, tmp_path) as one, running_gateway(config, tmp_path) as two:
        answers = await asyncio.gather(*(create(served, request_id="r") for served in [one, two] * 10))
        assert all(answer in ({"id": 7}, "in_progress") for answer in answers)
        assert await create(two, {"floor": 2, "subject": "printer"}, request_id="r") == {"id": 7}
        assert await create(two, {"subject": "other"}, request_id="r") == "request_conflict"
        assert await create(two, request_id="r", context={"user_stamp": "else"}) == "request_conflict"
        assert len(crm.requests) == 1
        assert [await create(served) for served in (one, two, one)] == [{"id": 7}] * 3
        assert len(crm.requests) == 4, "an identical write is a new one once its caller has the result"


async def test_a_stored_refusal_is_repeated_and_holds_no_secret(crm, tmp_path):
    crm.script(Answer({"error": f"bad {TOKEN}"}, status=422))
    async with running_gateway(crm_config(crm.url), tmp_path) as served:
        assert [await create(served, request_id="r") for _ in range(2)] == ["upstream_rejected"] * 2
        assert len(crm.requests) == 1
        assert TOKEN not in str(await served.gateway.services.store.fetch("SELECT * FROM writes"))


@pytest.mark.parametrize(("fault", "verdict"), [(RESET, "happened"), (HANG, "not_happened")])
async def test_an_unknown_outcome_holds_its_twins_until_a_person_settles_it(crm, tmp_path, fault, verdict):
    crm.script(fault)
    async with running_gateway(crm_config(crm.url), tmp_path) as served:
        assert await create(served, request_id="r", context={"deadline_ms": 700}) == "outcome_unknown"
        assert [await create(served, request_id=name) for name in ("r", "twin")] == ["outcome_unknown"] * 2
        assert await create(served, context={"repeat": True}) == {"ok": True}
        assert await create(served) == "outcome_unknown"
        [item] = await waiting(served)
        assert sorted(await asyncio.gather(*(decide(served, item["id"], verdict) for _ in range(2)))) == [200, 404]
        again, twin = await create(served, request_id="r"), await create(served)
        if verdict == "happened":
            assert again["settled"] and twin == again
        else:
            assert (again, twin) == ("upstream_failed", {"ok": True})
        assert len(crm.requests) == 2 + (verdict == "not_happened")
        assert [each["operator"] for each in await served.records("r") if each["outcome"] == verdict] == ["admin"]


async def test_a_write_cannot_be_settled_while_it_could_still_arrive(crm, tmp_path):
    crm.script(Answer(status=500))
    async with running_gateway(crm_config(crm.url), tmp_path) as served:
        await create(served, context={"deadline_ms": 60_000})
        [item] = await waiting(served)
        _, answer = await served.request(f"/admin/pending/{item['id']}", {"verdict": "happened"}, key=ADMIN_KEY)
        assert answer["error"]["code"] == "in_progress"
        assert (await served.request(f"/admin/pending/{item['id']}", {"verdict": "happened"}))[0] == 403


async def test_a_write_outlives_its_caller_whose_next_try_gets_the_result(crm, tmp_path):
    crm.default = Answer({"id": 7}, delay_s=0.5)
    async with running_gateway(crm_config(crm.url), tmp_path) as served:
        first = asyncio.create_task(create(served, request_id="first"))
        await until(lambda: crm.requests)
        first.cancel()
        async with asyncio.timeout(20):
            while (answer := await create(served, request_id="second")) == "in_progress":  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        assert answer == {"id": 7}
        [record] = await served.records("first")
        assert (record["outcome"], record["decisions"][-1]["verdict"]) == ("ok", "gone")
        gateway = served.gateway
        await gateway.services.store.transact(statement("UPDATE writes SET ended_at = ended_at - 600"))
        assert await create(served, request_id="second") == {"id": 7}
        assert (
            await write_state(gateway.services.store, gateway.snapshot.directory.agent("support"), "first")
        ).state == "ok"
        assert len(crm.requests) == 1
        await create(served)
        assert len(crm.requests) == 2


async def settle_as_happened(served, crm):
    crm.script(RESET)
    await create(served, request_id="first", context={"deadline_ms": 1000})
    await asyncio.sleep(10)
    await decide(served, (await waiting(served))[0]["id"], "happened")


async def hang_up(served, crm):
    crm.script(Answer({"id": 7}, delay_s=1))
    first = asyncio.create_task(create(served, request_id="first"))
    await until(lambda: crm.requests)
    first.cancel()


@pytest.mark.parametrize("lose_result", [settle_as_happened, hang_up])
@pytest.mark.parametrize("then", [{}, {"request_id": "late", "context": {"repeat": True}}])
@on_fake_clock
async def test_a_late_twin_of_a_write_whose_caller_was_never_told_is_refused_once(tmp_path, lose_result, then):
    async with downstream() as crm:
        async with running_gateway(crm_config(crm.url), tmp_path) as served:
            await lose_result(served, crm)
        await asyncio.sleep(86_400)
        async with running_gateway(crm_config(crm.url), tmp_path) as served:
            assert (await create(served, context={"dry_run": True}))["error"]["code"] == "request_conflict"
            for _ in range(2):  # a retry of the refused call is the same call
                error = (await served.invoke(CREATE, TICKET, request_id="late"))[1]["error"]
                assert (error["code"], error["retryable"]) == ("request_conflict", False)
                assert error["details"] == {"first_request_id": "first"}
                assert "request first" in error["message"] and "context.repeat" in error["message"]
            assert len(crm.requests) == 1
            assert [await create(served, **then), await create(served)] == [{"ok": True}] * 2
            assert len(crm.requests) == 3


@pytest.mark.parametrize("asking_id", ["first", "twin"])
@on_fake_clock
async def test_a_settled_write_holds_nothing_back_for_long_once_its_caller_knows(tmp_path, asking_id):
    async with downstream() as crm, running_gateway(crm_config(crm.url), tmp_path) as served:
        await settle_as_happened(served, crm)
        assert (await create(served, request_id=asking_id))["settled"]
        await asyncio.sleep(301)
        assert (await create(served), len(crm.requests)) == ({"ok": True}, 2)


async def test_nothing_is_sent_without_a_stored_claim(crm, tmp_path):
    async with running_gateway(crm_config(crm.url), tmp_path) as served:
        full = "CREATE TRIGGER no_room BEFORE INSERT ON writes BEGIN SELECT RAISE(ABORT, 'full'); END"
        await served.gateway.services.store.transact(statement(full))
        assert await create(served) == "overloaded"
        assert not crm.requests


@pytest.mark.parametrize("action", [CREATE, "crm.contact.read"])
async def test_an_approval_is_for_one_exact_call_and_survives_not_being_sent(crm, tmp_path, action):
    async def ask(served, value="C-1", **envelope):
        return (await served.invoke(action, {"id": value}, **envelope))[1].get("error", {"code": "ok"})["code"]

    async with running_gateway(crm_config(f"http://127.0.0.1:{free_port()}", APPROVAL), tmp_path) as served:
        assert set(await asyncio.gather(*(ask(served) for _ in range(5)))) == {"approval_required"}
        [item] = await waiting(served)
        assert [await decide(served, item["id"], verdict) for verdict in ("approved", "rejected")] == [200, 409]
        assert await ask(served, request_id="r") == "upstream_failed"
    async with running_gateway(crm_config(crm.url, APPROVAL), tmp_path) as served:
        assert await ask(served, "C-2") == "approval_required"
        await ask(served, context={"dry_run": True})
        assert await ask(served, request_id="r") == "ok"
        assert await ask(served) == "approval_required"
        assert len(crm.requests) == 1


async def send_amount(served, amount, request_id=None):
    """The amount is the text of a JSON number."""
    body = f'{{"action":"{CREATE}","params":{{"amount":{amount}}},"request_id":{json.dumps(request_id)}}}'
    _, answer = await served.request("/v1/invoke", body.encode())
    return "ok" if answer["ok"] else answer["error"]["code"]


@pytest.mark.parametrize(("first", "second"), list(permutations(AMOUNTS, 2)))
async def test_amounts_that_one_float_stands_for_are_different_writes(crm, tmp_path, first, second):
    crm.script(RESET)
    async with running_gateway(crm_config(crm.url), tmp_path) as served:
        assert await send_amount(served, first, "r") == "outcome_unknown"
        assert await send_amount(served, first + "00") == "outcome_unknown"
        assert [await send_amount(served, second, name) for name in ("r", "s")] == ["request_conflict", "ok"]


async def test_a_person_sees_and_approves_every_digit(crm, tmp_path):
    rounded, exact, _ = AMOUNTS
    async with running_gateway(crm_config(crm.url, APPROVAL), tmp_path) as served:
        await send_amount(served, exact)
        for options in ((), ("--json",), ("--url", served.url, "--key", ADMIN_KEY)):
            assert exact in (await seamreach("pending", *options, cwd=tmp_path)).out
        await decide(served, (await waiting(served))[0]["id"], "approved")
        assert [await send_amount(served, amount) for amount in (rounded, exact)] == ["approval_required", "ok"]


async def test_the_command_decides_and_the_webhook_announces_once(crm, tmp_path):
    async with downstream() as hook:
        hook.script(Answer(status=503))
        async with running_gateway(
            crm_config(crm.url, APPROVAL, {"notify": {"webhook": hook.url}}), tmp_path
        ) as served:
            assert [await create(served) for _ in range(2)] == ["approval_required"] * 2
            await until(lambda: len(hook.requests) == 2)
            identifier = hook.requests[1].json["id"]
            listed = await seamreach("pending", "--url", served.url, "--key", ADMIN_KEY, cwd=tmp_path)
            assert identifier in listed.out and "printer" in listed.out, listed
            rejected = await seamreach("pending", "--json", "reject", identifier, "--note", "use chat", cwd=tmp_path)
            assert '"verdict":"rejected"' in rejected.out, rejected
            status, answer = await served.invoke(CREATE, TICKET)
            assert status == 403 and "use chat" in answer["error"]["message"]
        assert len(hook.requests) == 2


async def test_retention_goes_on_after_a_file_that_it_cannot_remove(tmp_path, monkeypatch, caplog):
    for interval in ("SWEEP_S", "RETENTION_S"):
        monkeypatch.setattr(f"seamreach.runtime.upkeep.{interval}", 0.01)
    (tmp_path / "exports/ex_folder").mkdir(parents=True)
    async with Gateway({}, data=tmp_path):
        await until(lambda: caplog.text.count("upkeep failed") > 1)


async def test_retention_keeps_recent_and_unknown_writes(crm, tmp_path, monkeypatch):
    monkeypatch.setattr("seamreach.core.store.statements.STEP_ROWS", 2)
    crm.script(RESET)
    async with running_gateway(crm_config(crm.url), tmp_path) as served:
        for number in range(6):
            await create(served, {"n": number}, request_id=str(number))
        services, now = served.gateway.services, time.time()
        await services.audit.flush()
        for days, kept in ((29, [(str(number),) for number in range(6)]), (91, [("0",)])):
            monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
            await services.upkeep.expire()
            for table in ("writes", "calls"):
                assert await services.store.fetch(f"SELECT request_id FROM {table} ORDER BY 1") == kept


@pytest.mark.parametrize("landed", [True, False])
async def test_a_claim_whose_commit_is_in_doubt_uses_up_no_approval(crm, tmp_path, monkeypatch, landed):
    async with running_gateway(crm_config(crm.url, APPROVAL), tmp_path) as served:
        assert await create(served) == "approval_required"
        await decide(served, (await waiting(served))[0]["id"], "approved")
        store = served.gateway.services.store
        transact, withdrawn = store.transact, asyncio.Event()

        async def breaking(transaction):
            name = transaction.__name__
            result = await transact(transaction) if landed or name != "take" else None
            if name == "take":
                raise CommitInDoubt("the connection broke")
            if name == "withdraw":
                withdrawn.set()
            return result

        with monkeypatch.context() as patch:
            patch.setattr(store, "transact", breaking)
            assert await create(served) == "overloaded"
            await withdrawn.wait()
        assert [await create(served), await create(served), len(crm.requests)] == [{"ok": True}, "approval_required", 1]
