"""Runs statements on PostgreSQL. Each is prepared, so the protocol admits only one, and read through a cursor."""

import re
import ssl
from collections.abc import Mapping, Sequence
from typing import Any

import asyncpg  # type: ignore[import-untyped]
import msgspec

from seamreach.connectors.sql.driver import failed, rejected
from seamreach.connectors.sql.pools import PooledServer
from seamreach.connectors.sql.postgres_values import DECODERS, plain_rows
from seamreach.connectors.sql.servers import TLS_OPTIONS, Login
from seamreach.connectors.sql.statement import Statement
from seamreach.connectors.sql.table import Table
from seamreach.core.store import postgres_tls
from seamreach.reach.connector import Context
from seamreach.reach.errors import ReachError

_SETTINGS = {"application_name": "seamreach", "standard_conforming_strings": "on"}
_PASSING = ("08", "40", "53", "57", "58")  # classes of SQLSTATE: the connection, a deadlock, resources, a shutdown
_BROKEN = ("28", "XX")  # the login, or the server itself
_TEXT_OID = 25
_ROLLED_BACK = ("40001", "40P01")  # a conflict or a deadlock, which COMMIT can meet too


class PostgresDriver(PooledServer[Any]):
    has_own_options = True

    async def run(
        self, statement: Statement, values: Mapping[str, Any], table: Table, context: Context, *, read_only: bool
    ) -> None:
        context.may_have_run, connection = False, None
        try:
            async with self.transaction(context, read_only=read_only) as connection:
                prepared, arguments = await _prepare(connection, statement, values)
                context.may_have_run = read_only
                await self._execute(prepared, arguments, table, read_only=read_only)
        except asyncpg.PostgresError as error:
            if (state := error.sqlstate or "XX") in _ROLLED_BACK:
                context.may_have_run = read_only
            if connection is None or state.startswith(_PASSING + _BROKEN):
                raise failed(self.name, error, retryable=state.startswith(_PASSING)) from error
            raise rejected(self.name, getattr(error, "message", None) or error) from error  # the detail quotes rows
        except (OSError, asyncpg.InterfaceError) as error:
            raise self.broke(error) from error

    async def _execute(self, prepared: Any, arguments: list[Any], table: Table, *, read_only: bool) -> None:
        attributes = prepared.get_attributes()
        table.start([attribute.name for attribute in attributes])
        if not attributes:
            if read_only:  # COPY, DO, SET and LOCK are all allowed in a read-only transaction
                raise rejected(self.name, "this action is a read, and the statement gives no rows")
            await prepared.fetch(*arguments)
            count = prepared.get_statusmsg().rpartition(" ")[2]
            table.rows_affected = int(count) if count.isdigit() else 0
            return
        cursor, count = await prepared.cursor(*arguments), 0
        while rows := await cursor.fetch(wanted := 1000 if table.truncated else table.batch_rows):
            count += len(rows)
            more = await table.add(plain_rows(rows, attributes))
            if len(rows) < wanted or (read_only and not more):
                break
        table.rows_affected = None if read_only else count

    async def connect(self, login: Login) -> Any:
        url = self.url.with_user(None).without_query_params(*TLS_OPTIONS)
        tls = self.tls or (False if "tls" in self.url.query else None)  # None leaves it to `sslmode`
        connection = await asyncpg.connect(
            str(url), user=login[0], password=login[1], ssl=tls, server_settings=_SETTINGS,
            statement_cache_size=0,
        )  # fmt: skip
        for name, decoder in DECODERS.items():
            await connection.set_type_codec(name, schema="pg_catalog", format="tuple", encoder=tuple, decoder=decoder)
        return connection

    async def begin(self, connection: Any, *, read_only: bool, limit_s: float) -> None:
        limit_ms = min(int(limit_s * 1000), 2**31 - 1)
        await connection.execute(f"BEGIN {'READ ONLY' if read_only else ''}; SET LOCAL statement_timeout = {limit_ms}")

    async def end(self, connection: Any, *, commit: bool) -> bool:
        await connection.execute("COMMIT" if commit else "ROLLBACK; SELECT pg_advisory_unlock_all()")
        return True

    def is_answer(self, error: Exception) -> bool:
        return isinstance(error, asyncpg.PostgresError | ReachError)

    async def abort(self, connection: Any, login: Login) -> None:
        await self.close(connection)  # waits for the request to cancel, which asyncpg sent when its task was cancelled

    async def close(self, connection: Any) -> None:
        try:
            await connection.close()
        finally:
            connection.terminate()

    def drop(self, connection: Any) -> None:
        connection.terminate()

    def needs_verifying(self) -> bool:
        return postgres_tls.needs_verifying(str(self.url))

    def verifying(self) -> ssl.SSLContext:
        return postgres_tls.verifying(str(self.url), ca_file=self.authority)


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
    types = prepared.get_parameters()
    arguments = [
        _as_text(values[name], array=kind.name.endswith("[]")) for (name, _), kind in zip(numbers, types, strict=True)
    ]
    if any(kind.oid != _TEXT_OID for kind in types):
        prepared = await connection.prepare(statement.render(placeholder))
    return prepared, arguments


def _as_text(value: Any, *, array: bool) -> Any:
    if array and isinstance(value, list):
        return [_as_text(item, array=True) for item in value]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str | None) else msgspec.json.encode(value).decode()
