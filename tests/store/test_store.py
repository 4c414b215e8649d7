import asyncio
from contextlib import aclosing
from datetime import UTC, datetime

import pytest

from seamreach.audit import AuditLog, Record, log
from seamreach.store import StoreError
from seamreach.store.sqlite import SqliteStore


def statement(sql, *values):
    return (yield sql, values)


@pytest.fixture
async def store(tmp_path):
    async with aclosing(SqliteStore(tmp_path)) as store:
        await store.open()
        await store.transact(statement("CREATE TABLE numbers (n BIGINT)"))
        yield store


async def test_a_failed_transaction_is_undone_and_leaves_its_group_alone(store):
    def add(number):
        yield "INSERT INTO numbers VALUES ($1)", (number,)
        if number % 2:
            raise ValueError(number)
        return (yield "SELECT $2, $1", (0, number))[0][0]

    results = await asyncio.gather(*(store.transact(add(number)) for number in range(100)), return_exceptions=True)
    assert results[::2] == list(range(0, 100, 2))
    assert all(isinstance(result, ValueError) for result in results[1::2])
    assert await store.fetch("SELECT n FROM numbers") == [(number,) for number in range(0, 100, 2)]


async def test_a_batch_of_any_size_is_inserted_whole(store):
    rows = [(number,) for number in range(777)]
    await store.insert("numbers", ["n"], rows)
    assert await store.fetch("SELECT n FROM numbers") == rows


async def test_stores_can_start_together(tmp_path):
    stores = [SqliteStore(tmp_path) for _ in range(8)]
    await asyncio.gather(*(store.open() for store in stores))
    for store in stores:
        assert await store.fetch("PRAGMA journal_mode") == [("wal",)]
        await store.aclose()


async def test_a_newer_store_is_refused_untouched(tmp_path):
    async with aclosing(SqliteStore(tmp_path)) as store:
        await store.open()
        await store.insert("migrations", ["version"], [("9999-future",)])
    before = store.path.read_bytes()
    with pytest.raises(StoreError, match="newer seamreach"):
        await SqliteStore(tmp_path).open()
    assert store.path.read_bytes() == before


async def test_records_wait_out_a_store_failure_and_hold_callers_back(store, monkeypatch):
    monkeypatch.setattr(log, "MAX_BACKLOG_CHARS", 1000)
    audit = AuditLog(store)
    await store.transact(statement("ALTER TABLE calls RENAME TO away"))
    for number in range(20):
        audit.add(Record(request_id=str(number), trace_id="t", via="local", started_at=datetime.now(UTC)), str)
    with pytest.raises(StoreError):
        await audit.flush()
    assert audit.behind
    await store.transact(statement("ALTER TABLE away RENAME TO calls"))
    await audit.aclose()
    assert not audit.behind
    assert sorted(int(record.request_id) for record in await audit.by_trace("t")) == list(range(20))
