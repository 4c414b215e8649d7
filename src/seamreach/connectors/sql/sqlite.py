"""Runs statements on a SQLite file, each on its own connection and off the event loop."""

import asyncio
import re
import sqlite3
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from time import monotonic
from typing import Any

from seamreach.connector_api import BaseConnector, Context, Identity, ReachError
from seamreach.connectors.sql.drivers import failed, rejected
from seamreach.connectors.sql.parameters import Parameter, invalid
from seamreach.connectors.sql.results import ResultTable, text_or_bytes
from seamreach.connectors.sql.statement import Statement
from seamreach.core.errors import ConfigError
from seamreach.core.exact_json import ExactFloat

THREADS = 8
TURN_S = 0.02
STEPS_BETWEEN_CHECKS = 100_000
MAX_VALUE_BYTES = 100_000_000  # SQLite builds values in the gateway's own memory

_REFUSALS = (
    sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_AUTH
)  # fmt: skip
_DESCRIBING = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list"}
_ASKING = {"user_version", "schema_version", "data_version", "page_count", "page_size", "encoding", "compile_options"}

Bound = list[tuple[Parameter, Any]]


class _Job:
    """The link between a call and its thread.

    Either the caller gives up first and nothing is committed, or the commit starts first and the caller knows.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._cancelled = False
        self._step: Future[Any] = Future()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            self._step.cancel()

    def is_cancelled(self) -> bool:
        return self._cancelled

    def on_loop(self, step: Callable[[], Coroutine[Any, Any, None]]) -> None:
        with self._lock:
            if self._cancelled:
                raise TimeoutError
            self._step = asyncio.run_coroutine_threadsafe(step(), self._loop)
        self._step.result()

    def begin_commit(self) -> bool:
        with self._lock:
            self.context.may_have_run = not self._cancelled
            return not self._cancelled


class SqliteDriver:
    """The driver for a SQLite file, with a pool of threads of its own."""

    def __init__(self, url: str, connector: BaseConnector) -> None:
        self._name = connector.name
        place = (*connector.path, "url")
        if not url.startswith("sqlite:///"):
            raise ConfigError("write sqlite:///relative/path.db, or sqlite:////absolute/path.db.", place)
        if connector.settings.identities:
            raise ConfigError("SQLite has no users. Remove `identities`.", (*connector.path, "identities"))
        self._file = connector.resources.folder / Path(url.removeprefix("sqlite:///")).expanduser()
        if not self._file.is_file():
            raise ConfigError(f"{self._file} does not exist. Correct the path, or create the database first.", place)
        self._threads = ThreadPoolExecutor(THREADS, f"seamreach-{connector.name}")
        self._turn, self._turn_ends_at = threading.Lock(), 0.0

    async def run(
        self, statement: Statement, values: Mapping[str, Any], table: ResultTable, context: Context, *, read_only: bool
    ) -> None:
        context.may_have_run = False
        job = _Job(context)
        bound: Bound = []

        def bind(parameter: Parameter, value: Any) -> str:
            bound.append((parameter, _bindable(parameter, value)))
            return "?"

        work = partial(self._run, statement.render(values, bind), bound, table, job, read_only=read_only)
        try:
            context.may_have_run = read_only
            await asyncio.wrap_future(self._threads.submit(work))
        except sqlite3.Error as error:
            raise self._explain(error, context, read_only=read_only) from error
        finally:
            job.cancel()

    async def probe(self, identity: Identity | None) -> None:
        def read_header() -> None:
            with closing(sqlite3.connect(f"{self._file.as_uri()}?mode=ro", uri=True)) as database:
                database.execute("PRAGMA schema_version")

        await asyncio.to_thread(read_header)

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _run(self, query: str, bound: Bound, table: ResultTable, job: _Job, *, read_only: bool) -> None:
        uri, wait_s = f"{self._file.as_uri()}?mode={'ro' if read_only else 'rw'}", job.context.remaining_s
        with self._in_turn(), closing(sqlite3.connect(uri, uri=True, timeout=wait_s, isolation_level=None)) as database:
            database.text_factory = text_or_bytes
            database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO would open other files
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
            database.set_progress_handler(job.is_cancelled, STEPS_BETWEEN_CHECKS)
            database.execute("PRAGMA query_only = ON" if read_only else "PRAGMA foreign_keys = ON")
            database.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
            values = _with_long_floats_as_text(database, query, bound)
            if read_only:
                database.set_authorizer(_no_settings)
            with closing(database.execute(query, values)) as cursor:
                table.start([column[0] for column in cursor.description or ()])
                rows = cursor.fetchmany(1)  # it shows how large a row is
                while rows and table.take(rows):
                    if table.is_behind:
                        job.on_loop(table.catch_up)
                    rows = cursor.fetchmany(table.batch_rows)
            if not read_only:
                table.rows_affected = database.execute("SELECT changes()").fetchone()[0]
                if job.begin_commit():
                    database.commit()

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """sqlite3 lets go of the GIL at each row, and threads that fight for it cost twice the CPU.

        So quick statements run one after another, and nobody waits for one that has outrun its turn.
        """
        if has_turn := self._turn.acquire(timeout=max(0.0, self._turn_ends_at - monotonic())):
            self._turn_ends_at = monotonic() + TURN_S
        try:
            yield
        finally:
            if has_turn:
                self._turn.release()

    def _explain(self, error: sqlite3.Error, context: Context, *, read_only: bool) -> ReachError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if code == sqlite3.SQLITE_READONLY and read_only:
            return rejected(self._name, "this action is a read, and the statement would write")
        if code in _REFUSALS:
            return rejected(self._name, error)
        if busy := code == sqlite3.SQLITE_BUSY:
            context.may_have_run = False
        return failed(self._name, error, retryable=busy)


def _no_settings(operation: int, name: str | None, argument: str | None, *_: str | None) -> int:
    """Some pragmas change the whole process, and a read-only connection does not stop them."""
    if operation != sqlite3.SQLITE_PRAGMA:
        return sqlite3.SQLITE_OK
    pragma = (name or "").lower()
    harmless = pragma in _DESCRIBING or (pragma in _ASKING and argument is None)
    return sqlite3.SQLITE_OK if harmless else sqlite3.SQLITE_DENY


def _with_long_floats_as_text(database: sqlite3.Connection, query: str, bound: Bound) -> list[Any]:
    """SQLite rounds a float to 15 digits for a text column, so a longer float that is meant for one goes as text."""

    @cache
    def is_text(column: str | int | None) -> bool:
        columns = database.execute(
            "SELECT t.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table' AND instr(lower(?), lower(t.name)) AND ? IN (lower(c.name), c.cid)",
            (query, column),
        )
        kinds = [kind for table, kind in columns if re.search(rf"(?i)(?<!\w){re.escape(table)}(?!\w)", query)]
        return bool(kinds) and all(re.search("(?i)char|clob|text", kind) for kind in kinds)

    return [
        repr(value) if type(value) is float and float(f"{value:.15g}") != value and is_text(parameter.column) else value
        for parameter, value in bound
    ]


def _bindable(parameter: Parameter, value: Any) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise invalid(f"{parameter.name} does not fit in a 64-bit integer. Send it as text")
    if isinstance(value, ExactFloat):
        # SQLite has no decimals, so only text keeps the digits. But it sorts all text after all numbers.
        return float(value) if parameter.role == "ordered" else str(value)
    return parameter.as_json(value)
