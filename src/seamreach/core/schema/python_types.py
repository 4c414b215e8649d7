"""JSON Schema from Python types, and values of those types from JSON.

msgspec handles its own structs, dataclasses and the built-in types. A pydantic model is known by its methods,
at any depth, so pydantic is never imported here.
"""

from itertools import count
from typing import Any

import msgspec

from seamreach.core.schema.validation import SchemaError

_REFERENCE = "#/$defs/"


def schema_of(kind: Any) -> dict[str, Any]:
    """The schema of a type, with the type itself at the root: providers refuse a root that is only a `$ref`."""
    nested: dict[str, Any] = {}
    prefixes = iter([""]) if hasattr(kind, "model_json_schema") else (f"m{number}_" for number in count(1))

    def of_model(model: Any) -> dict[str, Any]:
        if not hasattr(model, "model_json_schema"):
            raise NotImplementedError
        found: dict[str, Any] = model.model_json_schema()
        if "$defs" in found:  # names are unique only within one model's schema
            found = model.model_json_schema(ref_template=f"{_REFERENCE}{(prefix := next(prefixes))}{{model}}")
            nested.update({prefix + name: part for name, part in found.pop("$defs").items()})
        return found

    try:
        schema = msgspec.json.schema(kind, schema_hook=of_model)
    except TypeError as error:
        raise SchemaError(f"{kind!r} cannot be described as JSON: {error}") from None
    definitions = schema.pop("$defs", {}) | nested
    if "$ref" in schema:
        reference = schema.pop("$ref")
        name = reference.removeprefix(_REFERENCE)
        schema |= definitions[name]
        if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
            del definitions[name]
    return schema | {"$defs": definitions} if definitions else schema


def decode_as(text: str | bytes, kind: Any) -> Any:
    """Parses JSON as `kind`. Raises `msgspec.DecodeError`, whose text says what is wrong and where."""
    return msgspec.json.decode(text, type=kind, dec_hook=_build_model)


def encode(value: Any) -> bytes:
    """JSON for any value that `decode_as` can give. Raises `TypeError` for others."""
    return msgspec.json.encode(value, enc_hook=_dump_model)


def _build_model(model: Any, value: Any) -> Any:
    if not hasattr(model, "model_validate_json"):
        raise NotImplementedError(f"{model!r} cannot be built from JSON")
    return model.model_validate_json(msgspec.json.encode(value))


def _dump_model(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return value.model_dump(mode="json", by_alias=True)
