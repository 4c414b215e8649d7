"""What the SQL connector needs from each kind of database."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Protocol

from seamreach.connector_api import BaseConnector, Context, Identity, ReachError
from seamreach.connectors.sql.dialects import Dialect
from seamreach.connectors.sql.statement import Statement
from seamreach.connectors.sql.table import Table
from seamreach.core.errors import import_extra


class Driver(Protocol):
    """Runs statements on one database."""

    async def run(
        self, statement: Statement, values: Mapping[str, Any], table: Table, context: Context, *, read_only: bool
    ) -> None:
        """Fills `table` until it is full. The database enforces `read_only`, and cancelling stops the statement."""

    async def probe(self, identity: Identity | None) -> None:
        """Raises unless the database answers. It does not wait behind running statements."""

    async def aclose(self) -> None: ...


def open_driver(dialect: Dialect, url: str, connector: BaseConnector) -> Driver:
    import_extra(dialect.library, extra=dialect.name)
    driver: Driver = getattr(import_module(f"{__package__}.{dialect.name}"), dialect.driver)(url, connector)
    return driver


def rejected(connector: str, reason: object) -> ReachError:
    return ReachError("upstream_rejected", f"{connector} refused the statement: {str(reason)[:1000].rstrip('.')}.")


def failed(connector: str, reason: object, *, retryable: bool) -> ReachError:
    text = str(reason)[:1000].rstrip(".") or type(reason).__name__
    return ReachError("upstream_failed", f"{connector} failed: {text}.", retryable=retryable)
