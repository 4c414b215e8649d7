import sqlite3
from contextlib import closing

import pytest

from seamreach import ConfigError, Reach
from tests.support.gateway import refusal

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n)"


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "orders #1.db", isolation_level=None, timeout=20)) as connection:
        connection.executescript("create table orders (id integer primary key, customer text);"
                                 "insert into orders values (1, 'acme'), (2, 'globex')")  # fmt: skip
        yield connection


@pytest.fixture
def run(database, tmp_path):
    async def run(query, params=None, *, file="orders #1.db", connector=None, **action):
        sql = {"type": "sql", "url": f"sqlite:///{tmp_path / file}", "actions": {"q": {"query": query, **action}}}
        config = {"connectors": {"db": sql | (connector or {})}, "agents": {"analyst": {"allow": "*"}}}
        async with Reach.local(config, agent="analyst", data=tmp_path / "data") as reach:
            return await reach.invoke("q", params)

    return run


async def test_parameters_are_bound(run):
    query = "select id, ':not' as label from orders where customer = :customer -- :nor"
    found = await run(query, {"customer": "acme"}, effect="read")
    assert found == {"columns": ["id", "label"], "rows": [[1, ":not"]], "truncated": False}
    assert (await run(query, {"customer": "' or 1=1 --"}, effect="read"))["rows"] == []
    assert (await refusal(run(query, {}, effect="read"))).code == "invalid_params"


@pytest.mark.parametrize(
    "query", ["delete from orders", "with x as (select 1) update orders set id = id + 9", "attach '{folder}/x.db' as x"]
)
async def test_the_database_holds_a_read_to_reading(run, database, tmp_path, query):
    assert (await refusal(run(query.format(folder=tmp_path), effect="read"))).code == "upstream_rejected"
    assert database.execute("select id from orders").fetchall() == [(1,), (2,)]
    assert not (tmp_path / "x.db").exists()


async def test_a_write_commits_whole_even_when_its_rows_are_cut(run, database):
    result = await run("update orders set customer = 'x' returning id", max_rows=1)
    assert (result["rows_affected"], result["truncated"]) == (2, True)
    assert database.execute("select distinct customer from orders").fetchall() == [("x",)]
    assert (await refusal(run("insert into orders values (1, 'again')"))).code == "upstream_rejected"


async def test_the_deadline_interrupts_and_undoes_a_write(run, database):
    error = await refusal(run(f"{ENDLESS} insert into orders select null, count(*) from n", timeout_ms=100))
    assert error.code == "deadline_exceeded"
    database.execute("begin immediate")  # waits for the statement to let go
    assert database.execute("select count(*) from orders").fetchone() == (2,)


async def test_caps_keep_whole_rows_and_say_so(run):
    cut = await run(f"{ENDLESS} select i from n", effect="read", max_rows=3)
    assert (cut["rows"], cut["truncated"]) == ([[1], [2], [3]], True)
    cut = await run(f"{ENDLESS} select hex(zeroblob(200)) from n", effect="read", connector={"max_result_bytes": 1100})
    assert (cut["rows"], cut["truncated"]) == ([["0" * 400]] * 2, True)
    assert (await run("select id from orders", effect="read", max_rows=2))["truncated"] is False


async def test_values_survive_any_json_reader(run):
    result = await run("select 9007199254740993, 7, 1.5, 1e999, x'00ff', null", effect="read")
    assert result["rows"] == [["9007199254740993", 7, 1.5, "Infinity", {"base64": "AP8="}, None]]


async def test_a_missing_file_is_not_created(run, tmp_path):
    with pytest.raises(ConfigError, match="does not exist"):
        await run("select 1", file="typo.db")
    assert not (tmp_path / "typo.db").exists()


async def test_a_second_statement_is_refused_at_load(run):
    with pytest.raises(ConfigError, match="one SQL statement"):
        await run("select 1; delete from orders")
