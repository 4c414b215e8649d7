"""Writes records in batches, behind the calls that made them, and finds them again. No record is dropped."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

import msgspec

from seamreach.audit.records import Record
from seamreach.audit.redaction import redact_json
from seamreach.store import Row, Statement, Store, StoreError

BATCH_S = 0.05
RETRY_S = 1.0
MAX_BACKLOG_CHARS = 16_000_000
MAX_PARAMS_CHARS = 16_000
MAX_FOUND = 1_000

_COLUMNS = ("started_at", "request_id", "trace_id", "kind", "tenant", "agent", "action", "outcome", "record")
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode
_logger = logging.getLogger("seamreach.audit")


class AuditLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending: list[Row] = []
        self._backlog_chars = 0
        self._writer: asyncio.Task[None] | None = None

    @property
    def behind(self) -> bool:
        """While this holds, a call must `catch_up` before it starts."""
        return self._backlog_chars > MAX_BACKLOG_CHARS

    def add(self, record: Record, redact: Callable[[str], str]) -> None:
        """Never waits, so a call that is being cancelled can still leave its record."""
        written = _encode(record).decode()
        text = redact_json(written, redact)
        if text is not written or len(text) > MAX_PARAMS_CHARS:
            record = _shortened(_decode(text))  # only after redaction, as a cut could leave half of a secret
            text = _encode(record).decode()
        self._pending.append(_row(record, text))
        self._backlog_chars += len(text)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_behind())

    async def catch_up(self) -> None:
        while self.behind:
            await self.flush()

    async def flush(self) -> None:
        """Returns once every record so far is stored. On `StoreError` they are kept for the next try."""
        if not self._backlog_chars:
            return
        rows, self._pending = self._pending, []
        try:
            await self._store.insert("calls", _COLUMNS, rows)  # with no rows, this waits for earlier batches
        except StoreError:
            self._pending[:0] = rows
            rows = []
            raise
        finally:
            self._backlog_chars -= sum(len(row[-1]) for row in rows)

    async def by_request(self, request_id: str) -> list[Record]:
        return await self._find("request_id = $1", request_id)

    async def by_trace(self, trace_id: str) -> list[Record]:
        return await self._find("trace_id = $1", trace_id)

    async def by_request_or_trace(self, identifier: str) -> list[Record]:
        return await self.by_request(identifier) or await self.by_trace(identifier)

    async def by_caller(self, request_id: str, *, tenant: str, agent: str) -> list[Record]:
        own = "request_id = $1 AND tenant = $2 AND agent = $3 AND kind <> 'operator'"
        return await self._find(own, request_id, tenant, agent)

    async def aclose(self) -> None:
        if self._writer is not None and not self._writer.done():
            self._writer.cancel()
            await asyncio.wait([self._writer])
        await self.flush()

    async def _find(self, condition: str, *values: str) -> list[Record]:
        """The latest `MAX_FOUND` matches, oldest first."""
        with suppress(StoreError):  # what is stored can still be read
            await self.flush()
        sql = f"SELECT record FROM calls WHERE {condition} ORDER BY started_at DESC LIMIT {MAX_FOUND}"
        return [_decode(text) for (text,) in reversed(await self._store.fetch(sql, values))]

    async def _write_behind(self) -> None:
        try:
            while self._pending:
                await asyncio.sleep(BATCH_S)
                if not await self._try_flush():
                    await asyncio.sleep(RETRY_S)
        except asyncio.CancelledError:  # the event loop may be ending, with nobody left to close the log
            await self._try_flush()
            raise

    async def _try_flush(self) -> bool:
        try:
            await self.flush()
        except StoreError as error:
            _logger.error("%d audit records are waiting: %s", len(self._pending), error)
            return False
        return True


def insertion(record: Record) -> Statement:
    """For a record that must be stored in one transaction with the change that it tells of. It is not redacted."""
    marks = ", ".join(f"${number}" for number in range(1, len(_COLUMNS) + 1))
    row = _row(record, _encode(_shortened(record)).decode())
    return f"INSERT INTO calls ({', '.join(_COLUMNS)}) VALUES ({marks})", row


def _row(record: Record, text: str) -> Row:
    return (record.started_at.timestamp(), record.request_id, record.trace_id, record.kind, record.tenant,
            record.agent, record.action, record.outcome, text)  # fmt: skip


def _shortened(record: Record) -> Record:
    params = _encode(record.params).decode()
    if len(params) > MAX_PARAMS_CHARS:
        record.params = {"truncated": True, "characters": len(params), "start": params[:MAX_PARAMS_CHARS]}
    return record
