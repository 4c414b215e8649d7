"""The contract between the gateway and one kind of outside system."""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from seamreach.errors import KeyPath
from seamreach.reach.identities.identity import Identity
from seamreach.reach.resources import Resources
from seamreach.reach.settings import ActionSettings, ConnectorSettings

Declarations = Mapping[str, ActionSettings | Mapping[str, Any]]
OVERSIZED = object()
"""What `invoke` returns when it stopped reading a successful result at `max_result_bytes`."""


@dataclass(slots=True)
class Context:
    """One attempt at a call. The connector reports back through the last two fields."""

    request_id: str
    agent: str
    tenant: str
    trace_id: str | None
    user_stamp: str | None
    identity: Identity | None
    deadline: float
    """On the clock of `time.monotonic`."""
    may_have_run: bool = True
    """Clear this while the system provably has not acted. Otherwise a write that fails is `outcome_unknown`."""
    upstream_status: int | None = None

    @property
    def remaining_s(self) -> float:
        return max(0.0, self.deadline - time.monotonic())


class BaseConnector(ABC):
    """Subclass this, and name it in the config as `type: module:Class` or by a `seamreach.connectors` entry point.

    Each method may be sync or async. A sync `invoke` runs on a thread, which the deadline cannot stop, so give its
    own I/O `context.remaining_s`. Open connections on first use: `seamreach check` builds connectors too.
    """

    Settings: ClassVar[type[ConnectorSettings]] = ConnectorSettings
    """Subclass `ConnectorSettings` to take keys of your own."""

    def __init__(self, name: str, settings: ConnectorSettings, resources: Resources) -> None:
        self.name = name
        self.settings = settings
        self.resources = resources

    @property
    def path(self) -> KeyPath:
        """Where this connector is in the config, for a `ConfigError`."""
        return ("connectors", self.name)

    @abstractmethod
    def declare_actions(self) -> Declarations | Awaitable[Declarations]:
        """Maps each action's name to its `description`, `params` (a JSON Schema), `effect` and `timeout_ms`."""

    def validate_params(self, action: str, params: dict[str, Any]) -> Awaitable[None] | None:
        """Raises `ValueError` to refuse parameters that the declared schema has let through."""
        return None

    @abstractmethod
    def invoke(self, action: str, params: dict[str, Any], context: Context) -> Any:
        """Makes one attempt, and returns a JSON value, or `msgspec.Raw` for JSON text.

        Raise `ReachError("upstream_rejected", …)` when the system said no. Other exceptions are `upstream_failed`.
        """

    def close(self) -> Awaitable[None] | None:
        """Releases what the connector opened."""
        return None
