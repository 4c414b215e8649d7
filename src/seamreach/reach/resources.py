"""What stages and connectors share, and what outlives a change of config."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from seamreach.core.errors import KeyPath
from seamreach.core.net import HttpClient
from seamreach.core.secrets import Secrets
from seamreach.core.store import Store
from seamreach.core.store.cluster_state import ClusterState
from seamreach.governance.audit import AuditLog

T = TypeVar("T")

# A write that meets a connection which the server has just closed has an unknown outcome, so few are reused.
WRITE_KEEPALIVE_S = 0.25


@dataclass(frozen=True, kw_only=True)
class Resources:
    folder: Path
    """Where the config's relative paths start."""
    data: Path
    """The folder for what the gateway writes."""
    secrets: Secrets
    store: Store
    board: ClusterState
    audit: AuditLog
    http: HttpClient = field(default_factory=lambda: HttpClient(keepalive_s=4.0))  # many servers close at 5 s
    write_http: HttpClient = field(default_factory=lambda: HttpClient(keepalive_s=WRITE_KEEPALIVE_S))
    _shared: dict[Any, Any] = field(default_factory=dict)
    _root: "Resources | None" = None

    def of(self, system: KeyPath) -> "Resources":
        """The same resources for one connector. Their redactor also removes that connector's weak secrets."""
        return replace(self, secrets=self.secrets.of(system), _root=self._root or self)

    def shared(self, kind: Callable[["Resources"], T]) -> T:
        """The gateway's one instance of `kind`, made on first use. If it has `aclose`, it ends with the gateway."""
        if kind not in self._shared:
            self._shared[kind] = kind(self._root or self)
        instance: T = self._shared[kind]
        return instance

    async def aclose(self) -> None:
        """Closes the latest first, and the store last: the others may have something left to write."""
        async with AsyncExitStack() as stack:
            shared = sorted(self._shared.values(), key=lambda part: getattr(part, "closes_first", False))
            for part in (self.store, self.board, self.audit, self.http, self.write_http, *shared):
                if hasattr(part, "aclose"):
                    stack.push_async_callback(part.aclose)
