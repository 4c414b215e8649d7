"""The fields that an agent may not see, and finding them at any depth of a JSON value."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from seamreach.core.config import Patterns

MASKED = "[masked]"
# Replacing anything shorter would garble ordinary text.
MIN_SCRUBBED = 3
MAX_SCRUBBED = 100

Rule = Literal["refuse", "mask"]

_SCALARS = {int, float, bool, type(None), msgspec.Raw}
_SEPARATORS = re.compile(r"[\s_-]+")
_WORDS = re.compile(r"[\w-]+")
_encode = msgspec.json.Encoder().encode
decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
"""Keeps every digit of a number, for a value that will be encoded again."""


class Found(NamedTuple):
    field: str
    rule: Rule
    value: Any


class SensitiveFields:
    """False when it names no field. Case, `_` and `-` do not count: `card_number` is also `cardNumber`."""

    def __init__(self, *, refuse: Iterable[str] = (), mask: Iterable[str] = ()) -> None:
        self._refuse = Patterns(map(_plain, refuse))
        self._mask = Patterns(map(_plain, mask))

    def __bool__(self) -> bool:
        return bool(self._refuse.texts or self._mask.texts)

    def rule_for(self, field: str) -> Rule | None:
        """`field` is a key or a column, alone or as `table.column`."""
        name = _plain(field.rpartition(".")[2])
        return "refuse" if name in self._refuse else "mask" if name in self._mask else None

    def named_in(self, text: str) -> bool:
        return any(map(self.rule_for, set(_WORDS.findall(text))))

    def hide(self, value: Any) -> tuple[Any, list[Found]]:
        """A copy of `value` with each sensitive field masked, and what those held."""
        if not self:
            return value, []
        search = _Search(self)
        return search.hide(value), search.found


def may_hold_fields(text: str) -> bool:
    """JSON has a field only inside braces, though JSON within it may spell them as escapes."""
    return "{" in text or "\\u" in text


def scrub(text: str, found: Iterable[Found]) -> str:
    """Masks the values of sensitive fields where a message quotes them."""
    values = {form for each in found for form in _forms(each.value) if len(form) >= MIN_SCRUBBED}
    if len(values) > MAX_SCRUBBED:
        return MASKED
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, MASKED)
    return text


class _Search:
    def __init__(self, fields: SensitiveFields) -> None:
        self.found: list[Found] = []
        self._rule_for = lru_cache(maxsize=1024)(fields.rule_for)

    def hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value) if may_hold_fields(value) else value
        if isinstance(value, list):
            return [item if type(item) in _SCALARS else self.hide(item) for item in value]
        if not isinstance(value, dict):
            return value
        if isinstance(value.get("columns"), list) and isinstance(value.get("rows"), list):
            value = {**value, "rows": self._rows(value["columns"], value["rows"])}
        rule_for = self._rule_for
        return {key: self._mask(key, item) if rule_for(key) else self.hide(item) for key, item in value.items()}

    def _text(self, text: str) -> str:
        if text.lstrip().startswith(("{", "[")):  # JSON in a text column, say
            with suppress(msgspec.DecodeError):
                before, hidden = len(self.found), self.hide(decode_exactly(text))
                return _encode(hidden).decode() if len(self.found) > before else text
        return text

    def _rows(self, columns: list[Any], rows: list[Any]) -> list[Any]:
        rows = [list(row) if isinstance(row, list) else row for row in rows]
        for position, column in enumerate(columns):
            if self._rule_for(name := str(column.get("name") if isinstance(column, dict) else column)):
                for row in rows:
                    if isinstance(row, list) and position < len(row):
                        row[position] = self._mask(name, row[position])
        return rows

    def _mask(self, name: str, value: Any) -> str:
        self.found.append(Found(name, self._rule_for(name) or "mask", value))
        return MASKED


def _plain(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()


def _forms(value: Any) -> Iterable[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _forms(item)
    elif isinstance(value, str):
        yield from (value, _encode(value).decode()[1:-1])
    elif not isinstance(value, bool | None):
        yield _encode(value).decode()
