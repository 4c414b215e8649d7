"""The `connectors` section of the config. Each connector's type parses its own map."""

from typing import Any

from msgspec import field

from seamreach.config import Section


class ReachSettings(Section):
    connectors: dict[str, dict[str, Any]] = field(default_factory=dict)
