"""The store's contract. Write SQL that SQLite and PostgreSQL both take, with `$1`, `$2`… for values."""

from collections.abc import Generator, Sequence
from typing import Any, Protocol, TypeVar

from seamreach.errors import SeamreachError

T = TypeVar("T")

Row = tuple[Any, ...]
Statement = tuple[str, Sequence[Any]]
Transaction = Generator[Statement, list[Row], T]
"""Yields statements, is sent each one's rows, and returns a result. If it raises, its statements are undone.

It does no I/O of its own, so one function serves every database. It may run on another thread.
"""


class StoreError(SeamreachError):
    """The store cannot be opened, read or written."""


class Store(Protocol):
    """Writes are applied in order, and return once they are durable. Cancelling the caller does not undo one."""

    async def open(self) -> None: ...

    async def fetch(self, sql: str, values: Sequence[Any] = ()) -> list[Row]: ...

    async def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        """Adds all of the rows, or none."""

    async def transact(self, transaction: Transaction[T]) -> T: ...

    async def aclose(self) -> None: ...
