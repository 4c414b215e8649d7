"""Runs statements on a SQLite file, each on its own connection and off the event loop."""

import asyncio
import re
import sqlite3
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from seamreach.errors import ConfigError
from seamreach.reach.connector import BaseConnector, Context
from seamreach.reach.connectors.sql.table import Table
from seamreach.reach.errors import ReachError

THREADS = 8
STEPS_BETWEEN_CHECKS = 100_000

_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\])|--[^\n]*|/\*.*?(?:\*/|\Z)""", re.DOTALL)
_REFUSALS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_ERROR)


class _Cancellation:
    """Either the caller gives up first and nothing is committed, or the commit starts first and the caller knows."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._cancelled = False

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True

    def is_cancelled(self) -> bool:
        return self._cancelled

    def begin_commit(self) -> bool:
        with self._lock:
            self._context.may_have_run = not self._cancelled
            return not self._cancelled


class SqliteDriver:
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

    def parameter_names(self, query: str) -> list[str]:
        code = _QUOTED_OR_COMMENT.sub(lambda match: " _ " if match[1] else " ", query).strip().removesuffix(";")
        if not code or ";" in code:
            raise ValueError("give exactly one SQL statement.")
        if re.search(r"\?|(?<!\w)[@$]\w", code):
            raise ValueError("write each parameter as :name.")
        return list(dict.fromkeys(re.findall(r":(\w+)", code)))

    async def run(
        self, query: str, values: Mapping[str, Any], table: Table, context: Context, *, read_only: bool
    ) -> None:
        context.may_have_run = False
        cancellation = _Cancellation(context)
        bound = {name: _bindable(name, value) for name, value in values.items()}
        work = partial(self._run, query, bound, table, context, cancellation, read_only=read_only)
        try:
            await asyncio.wrap_future(self._threads.submit(work))
        except sqlite3.Error as error:
            raise self._explain(error, context, read_only=read_only) from error
        finally:
            cancellation.cancel()

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _run(
        self, query: str, values: Mapping[str, Any], table: Table, context: Context, cancellation: _Cancellation,
        *, read_only: bool,
    ) -> None:  # fmt: skip
        uri = f"{self._file.as_uri()}?mode={'ro' if read_only else 'rw'}"
        with closing(sqlite3.connect(uri, uri=True, timeout=context.remaining_s, isolation_level=None)) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO would open other files
            database.set_progress_handler(cancellation.is_cancelled, STEPS_BETWEEN_CHECKS)
            database.execute("PRAGMA query_only = ON" if read_only else "PRAGMA foreign_keys = ON")
            database.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
            with closing(database.execute(query, values)) as cursor:
                table.start([column[0] for column in cursor.description or ()])
                for row in cursor:
                    if not table.add(row):
                        break
            if not read_only:
                table.rows_affected = database.execute("SELECT changes()").fetchone()[0]
                if cancellation.begin_commit():
                    database.commit()

    def _explain(self, error: sqlite3.Error, context: Context, *, read_only: bool) -> ReachError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_READONLY and read_only:
            message = f"This action is declared as a read, so {self._name} did not let its statement write."
            return ReachError("upstream_rejected", message)
        if code in _REFUSALS:
            return ReachError("upstream_rejected", f"{self._name} refused the statement: {error}.")
        if busy := code == sqlite3.SQLITE_BUSY:
            context.may_have_run = False
        return ReachError("upstream_failed", f"{self._name} failed: {error}.", retryable=busy)


def _bindable(name: str, value: Any) -> Any:
    if isinstance(value, dict | list):
        return msgspec.json.encode(value).decode()
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ReachError("invalid_params", f"{name} does not fit in a 64-bit integer. Send it as text.")
    return value
