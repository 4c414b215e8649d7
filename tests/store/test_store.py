import asyncio
from datetime import UTC, datetime

import pytest

from seamreach.core.store import CommitInDoubt, StoreError
from seamreach.core.store.statements import insert, one
from seamreach.governance.audit import AuditLog, Record, log
from tests.support.stores import make_store, postgres_server  # noqa: F401


@pytest.fixture
async def store(make_store):  # noqa: F811
    store = await make_store()
    await store.transact(one("CREATE TABLE numbers (n BIGINT PRIMARY KEY, count BIGINT DEFAULT 0)"))
    return store


async def test_a_failed_transaction_is_undone_and_leaves_its_group_alone(store):
    def add(number):
        yield "INSERT INTO numbers (n) VALUES ($1)", (number,)
        if number % 2:
            raise ValueError(number)
        return (yield "SELECT CAST($2 AS BIGINT), CAST($1 AS BIGINT)", (0, number))[0][0]

    results = await asyncio.gather(*(store.transact(add(number)) for number in range(100)), return_exceptions=True)
    assert results[::2] == list(range(0, 100, 2))
    assert all(isinstance(result, ValueError) for result in results[1::2])
    assert await store.fetch("SELECT n FROM numbers ORDER BY n") == [(number,) for number in range(0, 100, 2)]


async def test_a_batch_of_any_size_is_inserted_whole(store):
    rows = [(number,) for number in range(777)]
    await store.transact(insert("numbers", ("n",), rows))
    assert await store.fetch("SELECT n FROM numbers ORDER BY n") == rows


async def test_stores_can_start_together_and_lose_no_update(make_store):  # noqa: F811
    stores = await asyncio.gather(*(make_store() for _ in range(8)))
    await stores[0].transact(one("CREATE TABLE numbers (n BIGINT PRIMARY KEY, count BIGINT DEFAULT 0)"))

    def count():
        [(before,)] = yield "INSERT INTO numbers VALUES (1, 0) ON CONFLICT (n) DO UPDATE SET n = 1 RETURNING count", ()
        yield "UPDATE numbers SET count = $1", (before + 1,)

    await asyncio.gather(*(store.transact(count()) for store in stores * 10))
    assert await stores[0].fetch("SELECT count FROM numbers") == [(80,)]


async def test_a_transaction_outlives_its_caller_and_a_bad_statement_is_no_outage(store):
    leaving = asyncio.create_task(store.transact(one("INSERT INTO numbers (n) VALUES (1)")))
    await asyncio.sleep(0)
    leaving.cancel()
    async with asyncio.timeout(10):
        while not await store.fetch("SELECT n FROM numbers"):
            pass
    with pytest.raises(StoreError):
        await store.transact(one("INSERT INTO numbers (n) VALUES (1)"))
    assert store.problem is None


async def test_a_newer_store_is_refused_untouched(make_store):  # noqa: F811
    store = await make_store()
    await store.transact(one("DELETE FROM migrations WHERE version = '0009-board'"))
    await store.transact(one("DROP TABLE board"))
    await store.transact(insert("migrations", ("version",), [("9999-future",)]))
    with pytest.raises(StoreError, match="newer seamreach"):
        await make_store()
    with pytest.raises(StoreError, match="board"):
        await store.fetch("SELECT 1 FROM board")


async def test_a_batch_whose_commit_was_in_doubt_is_stored_once(store, monkeypatch):
    audit, transact = AuditLog(store), store.transact

    async def commit_and_lose_the_answer(transaction):
        await transact(transaction)
        monkeypatch.undo()
        raise CommitInDoubt

    monkeypatch.setattr(store, "transact", commit_and_lose_the_answer)
    audit.add(Record(request_id="1", trace_id="t", action="a\0", via="local", started_at=datetime.now(UTC)), str)
    with pytest.raises(StoreError):
        await audit.flush()
    audit.add(Record(request_id="2", trace_id="t", via="local", started_at=datetime.now(UTC)), str)
    await audit.aclose()
    assert [record.request_id for record in await audit.by_trace("t")] == ["1", "2"]


async def test_records_wait_out_a_store_failure_and_hold_callers_back(store, monkeypatch):
    monkeypatch.setattr(log, "MAX_BACKLOG_CHARS", 1000)
    audit = AuditLog(store)
    await store.transact(one("ALTER TABLE calls RENAME TO away"))
    for number in range(20):
        audit.add(Record(request_id=str(number), trace_id="t", via="local", started_at=datetime.now(UTC)), str)
    with pytest.raises(StoreError):
        await audit.flush()
    assert audit.behind
    await store.transact(one("ALTER TABLE away RENAME TO calls"))
    await audit.aclose()
    assert not audit.behind
    assert sorted(int(record.request_id) for record in await audit.by_trace("t")) == list(range(20))
