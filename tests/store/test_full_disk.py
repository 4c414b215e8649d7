from seamreach.core.store.statements import one
from seamreach.governance.audit import log
from tests.support.downstream import downstream
from tests.support.gateway import crm_config, refusal, running_gateway


async def test_a_full_disk_refuses_clearly_sends_no_write_and_loses_no_record(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "MAX_BACKLOG_CHARS", 100_000)
    async with downstream() as system, running_gateway(crm_config(system.url), tmp_path) as served:
        store, big = served.gateway.services.store, {"id": "x" * 7000}
        await store.transact(one("PRAGMA max_page_count = 1"))  # SQLite then fails just as it does on a full disk
        error = await refusal(served.reach.invoke("crm.ticket.create", big))
        assert (error.code, "disk is full" in error.message, system.requests) == ("overloaded", True, [])
        assert await served.request("/readyz") == (
            200,
            {"ok": True, "down": ["sqlite"], "connectors_down": 0, "draining": False},
        )

        statuses = [(await served.invoke("crm.contact.read", big, context={"trace_id": "t"}))[0] for _ in range(20)]
        assert (statuses[0], statuses[-1], (await served.request("/readyz"))[0]) == (200, 503, 503)

        await store.transact(one("PRAGMA max_page_count = 1000000"))
        await served.reach.invoke("crm.ticket.create", big)
        outcomes = [record.outcome for record in await served.gateway.records("t")]
        assert outcomes == ["ok" if status == 200 else "overloaded" for status in statuses]
