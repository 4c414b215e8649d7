"""The JSON Schema of a protobuf message, in protobuf's JSON mapping with the field names of the .proto file."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NUMBER: Schema = {"type": "number"}
_BYTES: Schema = {"type": "string", "contentEncoding": "base64", "pattern": "^[A-Za-z0-9+/_-]*={0,2}$"}
_SCALARS: dict[int, Schema] = {
    Field.CPPTYPE_INT32: {"type": "integer", "minimum": -(2**31), "maximum": 2**31 - 1},
    Field.CPPTYPE_UINT32: {"type": "integer", "minimum": 0, "maximum": 2**32 - 1},
    # Results give these as strings, and an agent will pass them back as it got them.
    Field.CPPTYPE_INT64: {"type": ["integer", "string"], "pattern": "^-?[0-9]+$"},
    Field.CPPTYPE_UINT64: {"type": ["integer", "string"], "pattern": "^[0-9]+$", "minimum": 0},
    Field.CPPTYPE_DOUBLE: _NUMBER,
    Field.CPPTYPE_FLOAT: _NUMBER,
    Field.CPPTYPE_BOOL: {"type": "boolean"},
    Field.CPPTYPE_STRING: _TEXT,
}
_WELL_KNOWN: dict[str, Schema] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string", "description": "Seconds, such as 1.5s."},
    "google.protobuf.FieldMask": {"type": "string", "description": "Paths in lowerCamelCase, separated by commas."},
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.ListValue": {"type": "array"},
    "google.protobuf.Value": {},
    "google.protobuf.Any": {"type": "object", "required": ["@type"]},
}


def is_boxed(message: Any) -> bool:
    """Whether the message's JSON is no object. Parameters have names, so such a request is given as `value`."""
    known = _well_known(message)
    return known is not None and known.get("type") != "object"


def params_schema(message: Any) -> Schema:
    known = _well_known(message)
    if known is not None:
        return {"properties": {"value": known}, "required": ["value"]} if is_boxed(message) else known
    # Each message is described once, however many paths lead to it, and even if it holds itself.
    definitions: dict[str, Schema] = {}
    wanted: list[Any] = []
    schema = _object(message, wanted)
    while wanted:
        nested = wanted.pop()
        if nested.full_name not in definitions:
            definitions[nested.full_name] = _object(nested, wanted)
    return {**schema, "$defs": definitions} if definitions else schema


def _well_known(message: Any) -> Schema | None:
    if message.file.name == "google/protobuf/wrappers.proto":
        return _single(message.fields[0], [])
    return _WELL_KNOWN.get(message.full_name)


def _object(message: Any, wanted: list[Any]) -> Schema:
    properties = {field.name: _field(field, wanted) for field in message.fields}
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if required := [field.name for field in message.fields if field.is_required]:
        schema["required"] = required
    if choices := [", ".join(field.name for field in one.fields) for one in message.oneofs if len(one.fields) > 1]:
        schema["description"] = " ".join(f"Give at most one of: {names}." for names in choices)
    return schema


def _field(field: Any, wanted: list[Any]) -> Schema:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {"type": "object", "additionalProperties": _single(field.message_type.fields_by_name["value"], wanted)}
    return {"type": "array", "items": _single(field, wanted)} if field.is_repeated else _single(field, wanted)


def _single(field: Any, wanted: list[Any]) -> Schema:
    if field.enum_type:
        return {"type": "string", "enum": [value.name for value in field.enum_type.values]}
    if not field.message_type:
        return _BYTES if field.type == Field.TYPE_BYTES else _SCALARS[field.cpp_type]
    if (known := _well_known(field.message_type)) is not None:
        return known
    wanted.append(field.message_type)
    return {"$ref": f"#/$defs/{field.message_type.full_name}"}
