"""Where two JSON values differ."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from msgspec import UNSET, Struct

from seamreach.core.config import Patterns
from seamreach.core.secrets import REDACTED


class Difference(Struct):
    """A side that lacks the field is left unset."""

    path: str
    recorded: Any = UNSET
    now: Any = UNSET


def differences(recorded: Any, now: Any, *, ignoring: Patterns, path: str = "") -> Iterator[Difference]:
    """`ignoring` matches a field's name at any depth, or its dotted path."""
    if isinstance(recorded, dict) and isinstance(now, dict):
        recorded, now = _by_column(recorded), _by_column(now)
        members = [
            (key, recorded.get(key, UNSET), now.get(key, UNSET)) for key in recorded | now if key not in ignoring
        ]
    elif isinstance(recorded, list) and isinstance(now, list):
        members = [(str(at), _item(recorded, at), _item(now, at)) for at in range(max(len(recorded), len(now)))]
    else:
        if not _is_same(recorded, now):
            yield Difference(path, recorded, now)
        return
    for key, before, after in members:
        if (inner := f"{path}.{key}" if path else key) not in ignoring:
            yield from differences(before, after, ignoring=ignoring, path=inner)


def _is_same(recorded: Any, now: Any) -> bool:
    if isinstance(recorded, str) and isinstance(now, str) and REDACTED in recorded:
        return now in Patterns([recorded.replace(REDACTED, "*")])
    recorded, now = (Decimal(str(each)) if isinstance(each, float) else each for each in (recorded, now))
    return bool(recorded == now) and isinstance(recorded, bool) == isinstance(now, bool)


def _item(items: list[Any], position: int) -> Any:
    return items[position] if position < len(items) else UNSET


def _by_column(value: dict[str, Any]) -> dict[str, Any]:
    """Gives a table's cells their columns' names, so that a column can be ignored like any field."""
    names, rows = value.get("columns"), value.get("rows")
    if not (isinstance(names, list) and isinstance(rows, list) and all(isinstance(name, str) for name in names)):
        return value
    width = len(set(names))
    named = [
        dict(zip(names, row, strict=True)) if isinstance(row, list) and len(row) == width == len(names) else row
        for row in rows
    ]
    return value | {"rows": named}
