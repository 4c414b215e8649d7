"""Transactions that several tables need."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from seamreach.core.store.interface import Alone, Row, Transaction

MAX_ROWS_PER_INSERT = 256


def one(sql: str, values: Sequence[Any] = ()) -> Transaction[list[Row]]:
    """A whole transaction, and not a step of one."""
    return (yield Alone(sql, values))


def insert(table: str, columns: tuple[str, ...], rows: Sequence[Row], *, then: str = "") -> Transaction[None]:
    """`then` follows the values, as `ON CONFLICT …` does."""
    # SQLite's `executemany` would fight the event loop for the GIL once per row. Sizes are powers of two, so that
    # few statements are ever prepared.
    start = 0
    while left := len(rows) - start:
        count = min(MAX_ROWS_PER_INSERT, 1 << (left.bit_length() - 1))
        yield _insert(table, columns, count, then), list(chain.from_iterable(rows[start : start + count]))
        start += count


@lru_cache(maxsize=256)
def _insert(table: str, columns: tuple[str, ...], count: int, then: str) -> str:
    width = len(columns)
    rows = (",".join(f"${row * width + place + 1}" for place in range(width)) for row in range(count))
    return f"INSERT INTO {table} ({','.join(columns)}) VALUES ({'),('.join(rows)}) {then}"
