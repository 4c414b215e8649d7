"""An action as one agent is shown it: without the parameters that the config fixes."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from seamreach.governance.access.callers import Caller
from seamreach.reach.envelope import ActionInfo
from seamreach.reach.policy.rules import rules_for


def shown_to(caller: Caller, info: ActionInfo) -> ActionInfo:
    fixed = rules_for(caller, info.name).fixed
    return replace(info, params=_without(info.params, fixed)) if fixed else info


def _without(schema: Any, names: Collection[str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    shown = dict(schema)
    if "properties" in schema:
        shown["properties"] = {name: each for name, each in schema["properties"].items() if name not in names}
    if "required" in schema:
        shown["required"] = [name for name in schema["required"] if name not in names]
    for keyword in schema.keys() & {"allOf", "anyOf", "oneOf"}:
        shown[keyword] = [_without(each, names) for each in schema[keyword]]
    return shown
