"""What a schema is certain to demand of the value at one place in a document.

Only what must hold is followed. Anything subtler waits until the enclosing value is whole, when the real
validator sees it, so a call that could still be valid is never rejected.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from seamreach.core.schema.validation import SchemaError, Validator

_DEFINITIONS = ("$defs", "definitions")
_MAX_HOPS = 32


class Expectation:
    """`schemas` all apply to the value."""

    def __init__(self, schemas: list[Any], root: Mapping[str, Any]) -> None:
        self._root = root
        self._given = schemas
        every = [found for schema in schemas for found in self._with_references(schema, _MAX_HOPS)]
        self.impossible = any(schema is False for schema in every)
        self._schemas: list[Mapping[str, Any]] = [schema for schema in every if isinstance(schema, Mapping)]
        self._members: dict[str | int | None, Expectation] = {}
        self._narrowed: dict[str, Expectation] = {}

    @staticmethod
    def of(schema: Mapping[str, Any]) -> "Expectation":
        return _compiled(msgspec.json.encode(schema))

    def member(self, key: str | int) -> "Expectation":
        if isinstance(key, int) and any(key >= schema.get("maxItems", math.inf) for schema in self._schemas):
            return Expectation([False], self._root)
        # All members that no schema names are alike, so what is kept is bounded by the schema and not by the value.
        slot = key if any(_names(schema, key) for schema in self._schemas) else -1 if isinstance(key, int) else None
        if slot not in self._members:
            self._members[slot] = Expectation([_of_member(schema, key) for schema in self._schemas], self._root)
        return self._members[slot]

    def narrowed(self, kind: str) -> "Expectation":
        """Once the value is known to be an object, array or string: a choice may have one option left, or none."""
        if kind not in self._narrowed:
            schemas = [*self._given, *(False for schema in self._schemas if not _takes(schema, kind))]
            for options in (s[keyword] for s in self._schemas for keyword in ("anyOf", "oneOf") if keyword in s):
                left = [option for option in options if Expectation([option], self._root)._may_be(kind)]
                schemas += left if len(left) == 1 else [bool(left)]
            self._narrowed[kind] = Expectation(schemas, self._root)
        return self._narrowed[kind]

    @cached_property
    def max_length(self) -> float:
        return min((schema.get("maxLength", math.inf) for schema in self._schemas), default=math.inf)

    @cached_property
    def choices(self) -> list[str] | None:
        """The only strings allowed, if the schema lists them."""
        listed = (s["enum"] if "enum" in s else [s["const"]] for s in self._schemas if s.keys() & {"enum", "const"})
        return next(([value for value in values if isinstance(value, str)] for values in listed), None)

    def problem_with(self, value: Any) -> str | None:
        return "; ".join(self._validator.problems(value)) if self._validator else None

    @cached_property
    def _validator(self) -> Validator | None:
        if self._given and self._given[0] is self._root:
            return Validator(self._root)
        part = {"allOf": self._given, **{key: self._root[key] for key in _DEFINITIONS if key in self._root}}
        # Out of its place, a part means the same only in today's draft, and if it refers only to definitions.
        text = msgspec.json.encode(part)
        references = text.count(b'"$ref":') - sum(text.count(b'"$ref":"#/%s/' % key.encode()) for key in _DEFINITIONS)
        if not self._schemas or references or "2020-12" not in self._root.get("$schema", "2020-12"):
            return None
        try:
            return Validator(part)
        except SchemaError:
            return None

    def _may_be(self, kind: str) -> bool:
        return not self.impossible and all(_takes(schema, kind) for schema in self._schemas)

    def _with_references(self, schema: Any, hops: int) -> Iterator[Any]:
        if not isinstance(schema, Mapping):
            yield schema
            return
        # Before 2019, the keywords beside a reference are ignored.
        if "$ref" not in schema or "draft-0" not in self._root.get("$schema", ""):
            yield schema
        for part in (self._referent(schema.get("$ref", "")), *schema.get("allOf", ())) if hops else ():
            yield from self._with_references(part, hops - 1)

    def _referent(self, reference: str) -> Any:
        node: Any = self._root if reference == "#" or reference.startswith("#/") else True
        for key in reference.split("/")[1:]:
            node = node.get(key, True) if isinstance(node, Mapping) else True
        return node


@lru_cache(maxsize=256)
def _compiled(schema: bytes) -> Expectation:
    root = msgspec.json.decode(schema)
    Validator(root)  # a schema that is not valid is the caller's mistake, and not the model's
    return Expectation([root], root)


def _takes(schema: Mapping[str, Any], kind: str) -> bool:
    allowed = schema.get("type", kind)
    return bool(allowed == kind or (isinstance(allowed, list) and kind in allowed))


def _names(schema: Mapping[str, Any], key: str | int) -> bool:
    return key < len(schema.get("prefixItems", ())) if isinstance(key, int) else key in schema.get("properties", ())


def _of_member(schema: Mapping[str, Any], key: str | int) -> Any:
    if _names(schema, key):
        return schema["prefixItems" if isinstance(key, int) else "properties"][key]
    if isinstance(key, int):
        return True if isinstance(schema.get("items"), list) else schema.get("items", True)
    return True if "patternProperties" in schema else schema.get("additionalProperties", True)
