"""What the SQL connector needs from each kind of database."""

from collections.abc import Mapping
from typing import Any, Protocol

from seamreach.reach.connector import BaseConnector, Context
from seamreach.reach.connectors.sql.table import Table

DRIVERS = {"sqlite": "seamreach.reach.connectors.sql.sqlite:SqliteDriver"}
"""By the scheme of the connector's `url`."""


class Driver(Protocol):
    def __init__(self, url: str, connector: BaseConnector) -> None: ...

    def parameter_names(self, query: str) -> list[str]:
        """The names that the query binds with `:name`. Raises `ValueError` unless it is one statement."""

    async def run(
        self, query: str, values: Mapping[str, Any], table: Table, context: Context, *, read_only: bool
    ) -> None:
        """Fills `table` until it is full. The database enforces `read_only`, and cancelling stops the statement."""

    async def aclose(self) -> None: ...
