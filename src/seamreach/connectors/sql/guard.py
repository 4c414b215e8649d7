"""Holds a query to the rules on tables and sensitive columns.

Tracing a value through every form of SQL would miss some. So where a query could reach a sensitive column, its table
is replaced by a subquery that gives `[masked]` for it, and no later step ever has the value.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlglot import exp

from seamreach.connector_api import MASKED, SensitiveFields
from seamreach.connectors.sql import columns
from seamreach.connectors.sql.dialects import CLICKHOUSE, POSTGRES, SQLITE
from seamreach.connectors.sql.settings import TableSettings
from seamreach.connectors.sql.statement import Statement, refusal
from seamreach.connectors.sql.syntax import Query, unresolved
from seamreach.connectors.sql.table import Table
from seamreach.core.config import Patterns

Ask = Callable[[Statement, Mapping[str, Any]], Awaitable[Table]]
"""Runs a read as the caller, so that the database itself says what a name means."""

MAX_TABLES = 100
# These hold samples of other tables' values, their raw pages, or other sessions' statements.
_REVEALING = Patterns([
    "*.pg_stats*", "*.pg_statistic*", "*.pg_stat_activity", "*.pg_stat_statements*", "*.pg_largeobject", "pg_toast.*",
    "*.pg_authid", "*.pg_shadow", "*.pg_user_mapping*", "*.sqlite_stat*", "*.sqlite_dbpage", "mysql.*", "sys.*",
    "performance_schema.*", "information_schema.processlist", "information_schema.column_statistics",
    "information_schema.innodb*", "information_schema.query_cache*", "system.*", "*..inner*",
])  # fmt: skip
_HARMLESS = {"system.tables", "system.columns", "system.databases", "system.numbers", "system.one"}
_look_up = lru_cache(maxsize=256)(Statement)  # the statements only: their answers can change at any time


async def hold_to_rules(
    statement: Statement, rules: Sequence[TableSettings], sensitive: SensitiveFields, ask: Ask
) -> Statement:
    """Returns the statement to run in its place."""
    query, tables = await asyncio.to_thread(_read, statement, sensitive)
    await _check_functions(query, ask)
    shapes: dict[str, list[str]] = {}
    for name, table in {_written(query, table): table for table in tables}.items():
        await _check_table(query, table, rules, ask)
        if sensitive:
            shapes[name] = await _columns_of(name, query, ask)
    text = await asyncio.to_thread(_with_masks, query, tables, shapes, sensitive) if sensitive else query.text
    return Statement(text, query.dialect)


def masked_positions(statement: Statement, sensitive: SensitiveFields) -> set[int]:
    """For a named statement. Its author may filter by a sensitive column, but no alias gives one to the agent."""
    query = _named_query(statement)
    outputs = columns.sensitive_outputs(query, sensitive)
    for name, rule in outputs.values():
        if rule == "refuse" and isinstance(query.tree, exp.Query):
            raise refusal("sensitive", f'The result would hold "{name}", which this agent may not see.')
    return set(outputs)


@lru_cache(maxsize=256)
def _named_query(statement: Statement) -> Query:
    return Query(statement.render({}, lambda *_: "NULL"), statement.dialect)


def _read(statement: Statement, sensitive: SensitiveFields) -> tuple[Query, list[exp.Table]]:
    query = Query(statement.text, statement.dialect)
    query.check_shape()
    if sensitive:
        columns.check_names(query, sensitive)
    if len(tables := query.tables()) > MAX_TABLES:
        raise unresolved(f"it reads tables in over {MAX_TABLES} places. Split it")
    return query, tables


def _written(query: Query, table: exp.Table) -> str:
    return query.text[slice(*query.span(table))]


async def _columns_of(table: str, query: Query, ask: Ask) -> list[str]:
    if not (listing := query.dialect.columns_of):
        return (await ask(_look_up(f"select * from {table} limit 0", query.dialect), {})).columns
    question = _look_up(listing.format(table=table), query.dialect, binds=":name" in listing)
    return (await ask(question, dict.fromkeys(question.names, table))).first_column()


async def _check_functions(query: Query, ask: Ask) -> None:
    called = {function.name.lower() for function in query.tree.find_all(exp.Anonymous)}
    if called and (listing := query.dialect.own_functions):
        own = (await ask(_look_up(listing, query.dialect), {})).first_column()
        if names := called.intersection(name.lower() for name in own):
            raise unresolved(f"{min(names)} is defined in the database, and may read any table")


async def _check_table(query: Query, table: exp.Table, rules: Sequence[TableSettings], ask: Ask) -> None:
    question = _look_up(query.dialect.schema_of, query.dialect, binds=True)
    bare = table.this.sql(query.dialect.name)
    found = (await ask(question, dict.fromkeys(question.names, bare))).first_column()
    home = (found[0] if found and found[0] else "").casefold()
    name, schema = table.name.casefold(), table.db.casefold() or home
    full = f"{schema}.{name}"
    if full in _REVEALING and full not in _HARMLESS:
        raise refusal("tables", f"This agent may not read {full}, which shows data from other tables.")
    for rule in rules:
        allow, deny = (Patterns(each.casefold() for each in listed) for listed in (rule.allow, rule.deny))
        # A pattern without a schema allows only the table that its name finds, but denies that name everywhere.
        qualified = Patterns(each for each in allow.texts if "." in each or each == "*")
        if name in deny or full in deny or not (full in qualified or (schema == home and name in allow)):
            others = "" if "*" in rule.allow else f" It may read: {', '.join(rule.allow[:30]) or 'no table'}."
            raise refusal("tables", f'This agent may not read the table "{table.name[:80]}".{others}')


def _with_masks(
    query: Query, tables: list[exp.Table], shapes: Mapping[str, list[str]], sensitive: SensitiveFields
) -> str:
    text, named = query.text, columns.masked_names(query, sensitive, shapes.values())
    for table in sorted(tables, key=query.span, reverse=True):
        written = _written(query, table)
        rules = {column: sensitive.rule_for(column) for column in shapes[written]}
        may_hide = named and query.dialect in (CLICKHOUSE, SQLITE)  # these have columns that * leaves out
        if not (may_hide or any(rules.values())) or not columns.reaches_sensitive(query, table, rules, sensitive):
            continue
        columns.check_whole_rows(query, table, [column for column, rule in rules.items() if rule == "refuse"])
        mask = f"'{MASKED}'::text" if query.dialect is POSTGRES else f"'{MASKED}'"
        listed = ", ".join((f"{mask} as " if rule else "") + query.quote(column) for column, rule in rules.items())
        start, end = query.span(table)
        final = " final" if query.dialect is CLICKHOUSE and isinstance(table.parent, exp.Final) else ""
        alias = "" if table.alias else f" as {table.this.sql(query.dialect.name)}"
        rest = query.without_final(text, end) if final else text[end:]
        text = f"{text[:start]}(select {listed} from {written}{final}){alias}{rest}"
    return text
