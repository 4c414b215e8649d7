"""The actions that a service's instances declare: which are admitted, and how several versions become one list."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

import msgspec

from seamreach.connectors.service.protocol import Registration
from seamreach.core.config import parse
from seamreach.core.errors import ConfigError
from seamreach.core.net import base_url
from seamreach.governance.access.settings import Effect
from seamreach.reach.connector import Declarations
from seamreach.reach.errors import ReachError
from seamreach.reach.settings import ActionSettings


def check(instance: Registration, *, connector: str, prefix: str) -> None:
    if foreign := [action for action in instance.actions if not action.startswith(prefix)]:
        raise ReachError(
            "denied",
            f'This key may only register actions that start with "{prefix}", and {foreign[0][:200]} does '
            f"not. Rename it, or change connectors.{connector}.prefix in the gateway's config.",
        )
    try:
        base_url(instance.address, ("address",))
        parse(instance.actions, dict[str, ActionSettings], ("actions",))
    except ConfigError as error:
        raise ReachError("invalid_request", f"The registration is not valid: {error}") from None


def merge(instances: Iterable[Registration], *, prefix: str, configured: Mapping[str, ActionSettings]) -> Declarations:
    """Where versions differ, the latest to start describes an action, and the most careful effect holds."""
    merged: dict[str, dict[str, Any]] = {}
    for instance in sorted(instances, key=lambda each: (each.started_at, each.id)):
        for action, declared in instance.actions.items():
            if action.startswith(prefix):
                effects = (each.get("effect") or "write" for each in (declared, merged.get(action, declared)))
                effect = max(effects, key=get_args(Effect).index)
                merged[action] = declared | {"effect": effect} | ({} if effect == "read" else {"cache_ms": None})
    for action in merged.keys() & configured.keys():
        own = msgspec.structs.asdict(configured[action])
        merged[action] |= {key: value for key, value in own.items() if value not in (None, "", [])}
    return merged
