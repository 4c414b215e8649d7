"""The rules that an agent's policies set for one action: its hours, and the values of its parameters.

`rules_for` gathers them. The stages `fixed`, `policy`, `approval` and `result` enforce them.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from seamreach.core import exact_json
from seamreach.core.config import Patterns
from seamreach.core.config.values import time_zone
from seamreach.governance.access.callers import Caller
from seamreach.governance.access.settings import DAY_MINUTES, PolicySettings, RangeSettings
from seamreach.reach.envelope import ActionInfo
from seamreach.reach.policy.sensitive import SensitiveFields

MAX_LISTED = 30


class Rules:
    """All of an agent's policies for one action, taken together. A call must meet each of them."""

    def __init__(self, policies: Sequence[PolicySettings]) -> None:
        self.policies = policies
        self.approval = any(policy.approval for policy in policies)
        self.max_result_bytes = min(filter(None, (policy.max_result_bytes for policy in policies)), default=None)
        # The agent's own policies come before its roles', and win.
        self.fixed = {name: value for policy in reversed(policies) for name, value in policy.fixed.items()}
        self.sensitive = SensitiveFields(
            refuse=(name for policy in policies for name in policy.sensitive.refuse),
            mask=(name for policy in policies for name in policy.sensitive.mask),
        )


_NO_RULES = Rules([])


def rules_for(caller: Caller, action: str) -> Rules:
    """The rules of the caller's policies that match the action's name."""
    return _gather(caller, action) if caller.policies else _NO_RULES


def takes(schema: Mapping[str, Any], parameter: str) -> bool:
    """Whether an action with this schema might accept the parameter."""
    return (
        parameter in schema.get("properties", ())
        or schema.get("additionalProperties") is not False
        or "patternProperties" in schema
    )


def takes_path(schema: Mapping[str, Any], path: str) -> bool:
    """Whether an action with this schema might accept the parameter at which a path such as `ticket.id` starts."""
    return takes(schema, path) or takes(schema, path.partition(".")[0])


@lru_cache(maxsize=4096)
def _gather(caller: Caller, action: str) -> Rules:
    return Rules([policy for policy in caller.policies if action in Patterns(policy.actions)])


def shown_to(caller: Caller, info: ActionInfo) -> ActionInfo:
    """The action as this agent is shown it: without the parameters that the config fixes."""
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


class Hours:
    """The hours of the day in which a policy lets an action be called."""

    def __init__(self, policy: PolicySettings) -> None:
        self._windows = policy.windows()
        self._zone = time_zone(policy.timezone)
        self.text = f"{' and '.join(policy.hours)} ({policy.timezone})"

    def closed_for_s(self, now: float) -> float | None:
        """How long it is until the hours next open, or None while they are open."""
        local = datetime.fromtimestamp(now, self._zone)
        minute = local.hour * 60 + local.minute
        if any((minute - opens) % DAY_MINUTES < length for opens, length in self._windows):
            return None
        # On the wall clock, so that a change to or from summer time in between is counted.
        wait = timedelta(minutes=min((opens - minute) % DAY_MINUTES for opens, _ in self._windows))
        opening = (local.replace(second=0, microsecond=0) + wait).replace(fold=local.fold)
        return opening.timestamp() - now


class AllowedValues:
    """The values that a policy allows for one parameter.

    `name` may lead into maps and lists, as `ticket.priority` does. Every value found there must be allowed.
    """

    def __init__(self, name: str, allowed: list[Any] | RangeSettings) -> None:
        self.name = name
        self._allowed = allowed
        listed = allowed if isinstance(allowed, list) else []
        self._texts = Patterns(each for each in listed if isinstance(each, str))
        self._numbers = {_exact(each) for each in listed} - {None}
        self._others = [each for each in listed if not isinstance(each, str) and _exact(each) is None]

    def admit(self, params: dict[str, Any]) -> bool:
        return all(map(self._allows, _values_at(params, self.name.casefold())))

    def __str__(self) -> str:
        if isinstance(self._allowed, RangeSettings):
            bounds = (("at least", self._allowed.min), ("at most", self._allowed.max))
            return f"a number, {' and '.join(f'{words} {bound}' for words, bound in bounds if bound is not None)}"
        shown = ", ".join(exact_json.encode(each).decode() for each in self._allowed[:MAX_LISTED])
        return f"one of {shown}{', …' if len(self._allowed) > MAX_LISTED else ''}"

    def _allows(self, value: Any) -> bool:
        number = _exact(value)
        if isinstance(self._allowed, RangeSettings):
            low, high = _exact(self._allowed.min), _exact(self._allowed.max)
            return number is not None and (low is None or number >= low) and (high is None or number <= high)
        if number is not None:
            return number in self._numbers
        return value in (self._texts if isinstance(value, str) else self._others)


def _values_at(value: Any, path: str) -> Iterator[Any]:
    """What is left out counts as null: to many systems, no filter means everything."""
    if isinstance(value, list):
        for item in value or [None]:
            yield from _values_at(item, path)
    elif not path:
        yield value
    else:
        # Many systems ignore the case of a name, so `Region` must not slip past a rule on `region`.
        items = value.items() if isinstance(value, dict) else ()
        inner = [(item, path[len(key.casefold()) + 1 :]) for key, item in items if _leads(key, path)]
        for item, rest in inner or [(None, "")]:
            yield from _values_at(item, rest)


def _leads(key: str, path: str) -> bool:
    return f"{path}.".startswith(f"{key.casefold()}.")


def _exact(value: Any) -> Decimal | None:
    """A number with every digit that it was written with, or None for any other value."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    number = Decimal(value if isinstance(value, int) else str(value))
    return None if number.is_nan() else number
