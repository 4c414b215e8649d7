"""Runs statements on PostgreSQL. Each is prepared, so the protocol admits only one, and read through a cursor."""

import re
import struct
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import asyncpg  # type: ignore[import-untyped]
import msgspec

from seamreach.reach.connector import Context
from seamreach.reach.connectors.sql.driver import failed, rejected
from seamreach.reach.connectors.sql.servers import Login, PooledServer
from seamreach.reach.connectors.sql.statement import Statement
from seamreach.reach.connectors.sql.table import Table
from seamreach.reach.connectors.sql.values import duration

_SETTINGS = {"application_name": "seamreach", "standard_conforming_strings": "on"}
_PASSING = ("08", "40", "53", "57", "58")  # classes of SQLSTATE: the connection, a deadlock, resources, a shutdown
_BROKEN = ("28", "3D", "XX")  # the login, the database's name, the server itself
_PLAIN = {"bool", "int2", "int4", "int8", "float8", "numeric", "text", "varchar", "bpchar", "uuid", "date", "timestamp"}
_TIMELINES = {
    "date": (date(2000, 1, 1), timedelta(days=1), 2**31 - 1),
    "timestamp": (datetime(2000, 1, 1), timedelta(microseconds=1), 2**63 - 1),
    "timestamptz": (datetime(2000, 1, 1, tzinfo=UTC), timedelta(microseconds=1), 2**63 - 1),
}


class PostgresDriver(PooledServer[Any]):
    async def run(
        self, statement: Statement, values: Mapping[str, Any], table: Table, context: Context, *, read_only: bool
    ) -> None:
        context.may_have_run = False
        try:
            async with self.transaction(context, read_only=read_only) as connection:
                prepared, arguments = await _prepare(connection, statement, values)
                context.may_have_run = read_only
                await self._execute(prepared, arguments, table, read_only=read_only)
        except asyncpg.PostgresError as error:
            if (state := error.sqlstate or "XX").startswith(_PASSING + _BROKEN):
                raise failed(self.name, error, retryable=state.startswith(_PASSING)) from error
            raise rejected(self.name, getattr(error, "message", None) or error) from error  # the detail quotes rows
        except (OSError, asyncpg.InterfaceError) as error:
            raise failed(self.name, error, retryable=True) from error

    async def _execute(self, prepared: Any, arguments: list[Any], table: Table, *, read_only: bool) -> None:
        attributes = prepared.get_attributes()
        await table.start([attribute.name for attribute in attributes])
        if not attributes:
            if read_only:  # COPY, DO, SET and LOCK are all allowed in a read-only transaction
                raise rejected(self.name, "this action is a read, and the statement gives no rows")
            await prepared.fetch(*arguments)
            count = prepared.get_statusmsg().rpartition(" ")[2]
            table.rows_affected = int(count) if count.isdigit() else 0
            return
        plain = all(attribute.type.name in _PLAIN for attribute in attributes)
        cursor, count = await prepared.cursor(*arguments), 0
        while rows := await cursor.fetch(wanted := 1000 if table.truncated else table.batch_rows):
            count += len(rows)
            more = await table.add(rows if plain else [_plain_row(row, attributes) for row in rows])
            if len(rows) < wanted or (read_only and not more):
                break
        table.rows_affected = None if read_only else count

    async def connect(self, login: Login) -> Any:
        dsn = str(self.url.with_user(None))
        connection = await asyncpg.connect(
            dsn, user=login[0], password=login[1], server_settings=_SETTINGS, statement_cache_size=0
        )
        # asyncpg would count a month as 30 days, and give infinity as the year 9999.
        decoders = {"interval": lambda parts: duration(*parts)} | {name: _moment(name) for name in _TIMELINES}
        for name, decoder in decoders.items():
            await connection.set_type_codec(name, schema="pg_catalog", format="tuple", encoder=tuple, decoder=decoder)
        return connection

    async def begin(self, connection: Any, *, read_only: bool, limit_s: float) -> None:
        limit_ms = min(int(limit_s * 1000), 2**31 - 1)
        await connection.execute(f"BEGIN {'READ ONLY' if read_only else ''}; SET LOCAL statement_timeout = {limit_ms}")

    async def end(self, connection: Any, *, commit: bool) -> bool:
        await connection.execute("COMMIT" if commit else "ROLLBACK; SELECT pg_advisory_unlock_all()")
        return True

    async def abort(self, connection: Any, login: Login) -> None:
        await self.close(connection)  # waits for the request to cancel, which asyncpg sent when its task was cancelled

    async def close(self, connection: Any) -> None:
        try:
            await connection.close()
        finally:
            connection.terminate()

    def drop(self, connection: Any) -> None:
        connection.terminate()


async def _prepare(connection: Any, statement: Statement, values: Mapping[str, Any]) -> tuple[Any, list[Any]]:
    """JSON has no dates or decimals, so each value is bound as text, and the server converts it to its type."""
    numbers: dict[tuple[str, bool], int] = {}
    types: Sequence[Any] = ()

    def placeholder(name: str, rest: str) -> str:
        tested = bool(re.match(r"\s+is\s+(not\s+)?null\b", rest, re.IGNORECASE))  # which says nothing of its type
        number = numbers.setdefault((name, tested), len(numbers) + 1)
        if tested or not types:
            return f"${number}::text" if tested else f"${number}"
        kind = types[number - 1]
        array = "[]" if kind.name.endswith("[]") else ""
        parts = (part.replace('"', '""') for part in (kind.schema, kind.name.removesuffix("[]")))
        text = f"text{array}" if isinstance(values[name], list) else "text"
        return '(${}::{}::"{}"."{}"{})'.format(number, text, *parts, array)

    prepared = await connection.prepare(statement.render(placeholder))
    if not (types := prepared.get_parameters()):
        return prepared, []
    arguments = [
        _as_text(values[name], array=kind.name.endswith("[]")) for (name, _), kind in zip(numbers, types, strict=True)
    ]
    return await connection.prepare(statement.render(placeholder)), arguments


def _as_text(value: Any, *, array: bool) -> Any:
    if array and isinstance(value, list):
        return [_as_text(item, array=True) for item in value]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str | None) else msgspec.json.encode(value).decode()


def _moment(type_name: str) -> Any:
    epoch, unit, infinity = _TIMELINES[type_name]

    def decode(parts: tuple[int]) -> str:
        if abs(parts[0]) >= infinity:
            return "Infinity" if parts[0] > 0 else "-Infinity"
        return (epoch + unit * parts[0]).isoformat()

    return decode


def _plain_row(row: Sequence[Any], attributes: Sequence[Any]) -> list[Any]:
    return [
        _shortest(value) if attribute.type.name == "float4" and value else _plain(value)
        for value, attribute in zip(row, attributes, strict=True)
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, asyncpg.Record):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, asyncpg.Range):
        return {name: getattr(value, name) for name in ("lower", "upper", "lower_inc", "upper_inc", "isempty")}
    return value.as_string().replace(" ", "") if isinstance(value, asyncpg.BitString) else value


def _shortest(real: float) -> float:
    """A 4-byte float with the digits that the server shows: 0.1, and not 0.10000000149."""
    candidates = (float(f"{real:.{digits}g}") for digits in (6, 7, 8))
    return next((each for each in candidates if struct.pack("f", each) == struct.pack("f", real)), real)
