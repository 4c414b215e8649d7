"""The values that a policy allows for one parameter."""

from collections.abc import Iterator
from typing import Any

import msgspec

from seamreach.core.config import Patterns
from seamreach.governance.access.policies import RangeSettings

MAX_LISTED = 30


class AllowedValues:
    """`name` may lead into maps and lists, as `ticket.priority` does. Every value found there must be allowed."""

    def __init__(self, name: str, allowed: list[Any] | RangeSettings) -> None:
        self.name = name
        self._allowed = allowed
        listed = allowed if isinstance(allowed, list) else []
        self._texts = Patterns(each for each in listed if isinstance(each, str))
        self._others = [each for each in listed if not isinstance(each, str)]

    def admit(self, params: dict[str, Any]) -> bool:
        return all(map(self._allows, _values_at(params, self.name.casefold())))

    def __str__(self) -> str:
        if isinstance(self._allowed, RangeSettings):
            bounds = (("at least", self._allowed.min), ("at most", self._allowed.max))
            return f"a number, {' and '.join(f'{words} {bound}' for words, bound in bounds if bound is not None)}"
        shown = ", ".join(msgspec.json.encode(each).decode() for each in self._allowed[:MAX_LISTED])
        return f"one of {shown}{', …' if len(self._allowed) > MAX_LISTED else ''}"

    def _allows(self, value: Any) -> bool:
        if isinstance(self._allowed, RangeSettings):
            low, high = self._allowed.min, self._allowed.max
            return type(value) in (int, float) and (low is None or value >= low) and (high is None or value <= high)
        if isinstance(value, str):
            return value in self._texts
        return any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in self._others)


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
