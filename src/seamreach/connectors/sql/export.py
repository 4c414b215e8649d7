"""A table whose rows go to an export's file. Only a preview stays in memory."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from seamreach.connector_api import FORMATS, ExportFile, ReachError, redact_json
from seamreach.connectors.sql.table import Rows, Table

PREVIEW_ROWS = 10
PREVIEW_BYTES = 8_000
_FRAME_BYTES = 300  # the handle, and the keys around the preview


class ExportTable(Table):
    """Past `allowed_bytes`, the agent's policy, the export is refused. Past the action's own caps, it is cut."""

    def __init__(
        self, draft: ExportFile, *, format: str, redact: Callable[[str], str], allowed_bytes: int | None,
        answer_bytes: int, **caps: Any,
    ) -> None:  # fmt: skip
        super().__init__(**caps)
        self._draft = draft
        self._format_name = format
        self._redact = redact
        self._allowed_bytes = allowed_bytes
        room = min(PREVIEW_BYTES, answer_bytes, allowed_bytes or answer_bytes) - _FRAME_BYTES
        self._preview = Table(max_rows=PREVIEW_ROWS, max_bytes=room)
        self._latest: list[list[Any]] = []

    def start(self, columns: list[str]) -> None:
        self.columns = columns
        self._check_columns()
        self._format = FORMATS[self._format_name](columns)
        self._room -= len(self._format.header)
        self._preview.start(columns)
        self._draft.write(self._format.header)

    def take(self, rows: Rows) -> bool:
        before = self.row_count
        more = super().take(rows)
        self._preview.take(self._latest[: min(self.row_count - before, PREVIEW_ROWS + 1)])
        return more

    @property
    def is_behind(self) -> bool:
        return self._draft.is_full

    async def catch_up(self) -> None:
        await self._draft.flush()

    def as_result(self) -> dict[str, Any]:
        return {
            "export_id": self._draft.id,
            "path": f"/v1/exports/{self._draft.id}",
            "format": self._format_name,
            "row_count": self.row_count,
            "bytes": self._draft.size,
            "truncated": self.truncated,
            "expires_at": datetime.fromtimestamp(self._draft.expires_at, UTC).isoformat(timespec="seconds"),
            "preview": self._preview.as_result(),
        }

    def _render(self, rows: list[list[Any]]) -> list[bytes]:
        text = msgspec.json.encode(rows).decode()
        if (clean := redact_json(text, self._redact)) is not text:
            rows = msgspec.json.decode(clean)
        self._latest = rows
        return list(map(self._format.line, rows))

    def _keep(self, lines: list[bytes]) -> None:
        self._draft.write(b"".join(lines))
        if self._allowed_bytes and self._draft.size > self._allowed_bytes:
            limit = f"{self._allowed_bytes:,} bytes, the most that this agent may read at once"
            raise ReachError("too_large", f"The export is over {limit}. Ask for less, with a filter or a limit.")
