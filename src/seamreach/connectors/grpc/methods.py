"""Turns file descriptors into unary methods, which convert between messages and JSON, and have a JSON Schema.

The JSON is protobuf's own mapping, with the field names of the .proto file.
"""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from graphlib import TopologicalSorter
from importlib import import_module
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, MethodDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto, ServiceDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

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


class Method:
    """One unary method: its name, the schema of its parameters, and the conversion of its messages."""

    def __init__(self, descriptor: MethodDescriptor, comment: str) -> None:
        service = descriptor.containing_service
        self.name = f"{service.full_name}/{descriptor.name}"
        self.description = comment or f"Calls {self.name}."
        self._descriptor = descriptor
        self._pool = service.file.pool

    @cached_property
    def schema(self) -> Schema:
        return _params_schema(self._descriptor.input_type)

    def encode(self, params: dict[str, Any]) -> bytes:
        """The request message. Raises `ValueError` if the parameters do not fit it."""
        kind = self._descriptor.input_type
        message = message_factory.GetMessageClass(kind)()
        value: Any = params.get("value") if _is_boxed(kind) else params
        try:
            return json_format.ParseDict(_with_integers(value), message, descriptor_pool=self._pool).SerializeToString()
        except (json_format.ParseError, TypeError, OverflowError) as error:
            raise ValueError(str(error)) from None

    def decode(self, answer: bytes) -> Any:
        """The answer as JSON. Raises `ValueError`, as for an `Any` of a type that the descriptors lack."""
        try:
            return json_format.MessageToDict(
                message_factory.GetMessageClass(self._descriptor.output_type).FromString(answer),
                always_print_fields_with_no_presence=True,  # a zero or a false is an answer too
                preserving_proto_field_name=True,
                descriptor_pool=self._pool,
            )
        except (json_format.Error, DecodeError, TypeError) as error:
            raise ValueError(str(error)) from None


def _with_integers(value: Any) -> Any:
    """Makes each whole number an `int`. Protobuf would read 9007199254740993.0 through a float, also for an int64."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    if isinstance(value, float) and value and (exact := Decimal(str(value))) == int(exact):
        return int(exact)
    return value


def unary_methods(protos: Iterable[FileDescriptorProto]) -> dict[str, Method]:
    """The methods by `package.Service/Method`. Raises `ValueError` if the files do not fit together."""
    files = {proto.name: proto for proto in protos}
    while missing := missing_imports(files):
        files.update({name: _standard_file(name) for name in missing})
    pool, methods = DescriptorPool(), []
    for name in TopologicalSorter({name: proto.dependency for name, proto in files.items()}).static_order():
        try:
            pool.Add(files[name])
        except TypeError as error:
            raise ValueError(str(error)) from None
        comments = {tuple(place.path): place.leading_comments for place in files[name].source_code_info.location}
        for at, service in enumerate(pool.FindFileByName(name).services_by_name.values()):
            for method in service.methods:
                if not (method.client_streaming or method.server_streaming):
                    place = (FileDescriptorProto.SERVICE_FIELD_NUMBER, at, ServiceDescriptorProto.METHOD_FIELD_NUMBER)
                    methods.append(Method(method, " ".join(comments.get((*place, method.index), "").split())))
    return {method.name: method for method in methods}


def missing_imports(files: Mapping[str, FileDescriptorProto]) -> set[str]:
    return {name for proto in files.values() for name in proto.dependency} - files.keys()


def _standard_file(name: str) -> FileDescriptorProto:
    stem = name.removeprefix("google/protobuf/").removesuffix(".proto")
    try:
        if name.startswith("google/protobuf/") and stem.isidentifier():
            return FileDescriptorProto.FromString(import_module(f"google.protobuf.{stem}_pb2").DESCRIPTOR.serialized_pb)
    except ImportError:
        pass
    raise ValueError(f"{name} is imported, but missing")


def _is_boxed(message: Descriptor) -> bool:
    """Whether the message's JSON is no object. Parameters have names, so such a request is given as `value`."""
    known = _well_known(message)
    return known is not None and known.get("type") != "object"


def _params_schema(message: Descriptor) -> Schema:
    known = _well_known(message)
    if known is not None:
        return {"properties": {"value": known}, "required": ["value"]} if _is_boxed(message) else known
    # Each message is described once, however many paths lead to it, and even if it holds itself.
    definitions: dict[str, Schema] = {}
    wanted: list[Descriptor] = []
    schema = _object(message, wanted)
    while wanted:
        nested = wanted.pop()
        if nested.full_name not in definitions:
            definitions[nested.full_name] = _object(nested, wanted)
    return {**schema, "$defs": definitions} if definitions else schema


def _well_known(message: Descriptor) -> Schema | None:
    if message.file.name == "google/protobuf/wrappers.proto":
        return _single(message.fields[0], [])
    return _WELL_KNOWN.get(message.full_name)


def _object(message: Descriptor, wanted: list[Descriptor]) -> Schema:
    properties = {field.name: _field(field, wanted) for field in message.fields}
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if required := [field.name for field in message.fields if field.is_required]:
        schema["required"] = required
    if choices := [", ".join(field.name for field in one.fields) for one in message.oneofs if len(one.fields) > 1]:
        schema["description"] = " ".join(f"Give at most one of: {names}." for names in choices)
    return schema


def _field(field: Field, wanted: list[Descriptor]) -> Schema:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {"type": "object", "additionalProperties": _single(field.message_type.fields_by_name["value"], wanted)}
    return {"type": "array", "items": _single(field, wanted)} if field.is_repeated else _single(field, wanted)


def _single(field: Field, wanted: list[Descriptor]) -> Schema:
    if field.enum_type:
        return {"type": "string", "enum": [value.name for value in field.enum_type.values]}
    if not field.message_type:
        return _BYTES if field.type == Field.TYPE_BYTES else _SCALARS[field.cpp_type]
    if (known := _well_known(field.message_type)) is not None:
        return known
    wanted.append(field.message_type)
    return {"$ref": f"#/$defs/{field.message_type.full_name}"}
