"""Where a statement's rows go as they are read: screened, encoded, and kept whole within the caps."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from seamreach.connector_api import MASKED, SensitiveFields, may_hold_fields
from seamreach.connectors.sql.statement import refusal
from seamreach.connectors.sql.values import encode_rows

# A batch is encoded on the event loop, so it is kept to about a millisecond's work.
FIRST_BATCH_ROWS, MAX_BATCH_ROWS = 16, 500
BATCH_BYTES = 128 * 1024
_FRAME_BYTES = 100  # the keys and brackets around the columns and rows
_encode = msgspec.json.Encoder().encode

Rows = Sequence[Sequence[Any]]


class Table:
    """`masked` holds the positions of columns that are sensitive under another name."""

    def __init__(
        self, *, max_rows: int, max_bytes: int, sensitive: SensitiveFields | None = None, masked: Collection[int] = ()
    ) -> None:
        self.columns: list[str] = []
        self.row_count = 0
        self.truncated = False
        self.rows_affected: int | None = None
        self.wrote = False
        """A write's answer is masked, and never refused: an error would invite the agent to send it again."""
        self.batch_rows = min(FIRST_BATCH_ROWS, max_rows + 1)
        """How many rows to read next. It starts low, because one row can be huge."""
        self._lines: list[bytes] = []
        self._max_rows = max_rows
        self._room = max_bytes
        self._sensitive = sensitive
        self._masked = masked

    def start(self, columns: list[str]) -> None:
        self.columns = columns
        self._room -= len(_encode(columns)) + _FRAME_BYTES
        self._check_columns()

    async def add(self, rows: Rows) -> bool:
        """`take`, for a driver on the event loop."""
        more = self.take(rows)
        if self.is_behind:
            await self.catch_up()
        elif len(rows) > FIRST_BATCH_ROWS:
            await asyncio.sleep(0)  # a driver with rows at hand would never let another call run
        return more

    def take(self, rows: Rows) -> bool:
        """Returns False, and marks the table as truncated, once a row does not fit."""
        if self.truncated:
            return False
        lines = self._render(self._screen(encode_rows(rows[: self._max_rows - self.row_count])))
        size = sum(map(len, lines))
        fitting = BATCH_BYTES * len(lines) // (size or 1)
        while lines and size > self._room:
            size -= len(lines.pop())
        self._room -= size
        self.row_count += len(lines)
        self.truncated = len(lines) < len(rows)
        self.batch_rows = max(1, min(fitting, MAX_BATCH_ROWS, self._max_rows + 1 - self.row_count))
        self._keep(lines)
        return not self.truncated

    @property
    def is_behind(self) -> bool:
        """Whether `catch_up` must be awaited before more rows are taken."""
        return False

    async def catch_up(self) -> None:
        pass

    def first_column(self) -> list[Any]:
        return [msgspec.json.decode(line[:-1])[0] for line in self._lines]

    def as_result(self) -> dict[str, Any]:
        rows = msgspec.Raw(b"[%b]" % b"".join(self._lines)[:-1])
        result = {"columns": self.columns, "rows": rows, "truncated": self.truncated}
        return result if self.rows_affected is None else {**result, "rows_affected": self.rows_affected}

    def _render(self, rows: list[list[Any]]) -> list[bytes]:
        return [_encode(row) + b"," for row in rows]

    def _keep(self, lines: list[bytes]) -> None:
        self._lines += lines

    def _check_columns(self) -> None:
        if self._sensitive:
            rules = list(map(self._sensitive.rule_for, self.columns))
            self._refuse(name for name, rule in zip(self.columns, rules, strict=True) if rule == "refuse")
            self._masked = [*self._masked, *(position for position, rule in enumerate(rules) if rule)]

    def _screen(self, rows: list[list[Any]]) -> list[list[Any]]:
        for position in self._masked:
            for row in rows:
                row[position] = MASKED
        if self._sensitive and may_hold_fields(_encode(rows).decode()):
            rows, found = self._sensitive.hide(rows)
            self._refuse(each.field for each in found if each.rule == "refuse")
        return rows

    def _refuse(self, fields: Iterator[str]) -> None:
        if not self.wrote and (field := next(fields, None)):
            message = f'The result holds "{field[:80]}", which this agent may not see. Select other columns by name.'
            raise refusal("sensitive", message)
