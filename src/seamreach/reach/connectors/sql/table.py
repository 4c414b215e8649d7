"""A statement's result: whole rows, within the caps, in the one encoding of values that every database shares."""

import math
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

import msgspec

MAX_EXACT_INTEGER = 2**53
_FRAME_BYTES = 100  # the keys and brackets around the columns and rows
_encode = msgspec.json.Encoder().encode


class Table:
    def __init__(self, *, max_rows: int, max_bytes: int) -> None:
        self.rows_affected: int | None = None
        self._columns: list[str] = []
        self._rows: list[msgspec.Raw] = []
        self._truncated = False
        self._max_rows = max_rows
        self._room = max_bytes - _FRAME_BYTES

    def start(self, columns: list[str]) -> None:
        self._columns = columns
        self._room -= len(_encode(columns))

    def add(self, row: Iterable[Any]) -> bool:
        """Returns False, and marks the table as truncated, if the row does not fit."""
        if len(self._rows) < self._max_rows:
            encoded = _encode([encode_value(value) for value in row])
            self._room -= len(encoded) + 1
            if self._room >= 0:
                self._rows.append(msgspec.Raw(encoded))
                return True
        self._truncated = True
        return False

    def as_result(self) -> dict[str, Any]:
        result = {"columns": self._columns, "rows": self._rows, "truncated": self._truncated}
        return result if self.rows_affected is None else {**result, "rows_affected": self.rows_affected}


def encode_value(value: Any) -> Any:
    """Whatever a JSON reader would round or refuse becomes text. msgspec does so for decimals, times and UUIDs."""
    if isinstance(value, int) and abs(value) > MAX_EXACT_INTEGER:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, bytes):
        return {"base64": b64encode(value).decode()}
    return value
