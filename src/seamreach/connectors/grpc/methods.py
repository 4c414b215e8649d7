"""Turns file descriptors into unary methods, which convert between JSON and messages."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from graphlib import TopologicalSorter
from importlib import import_module
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, ServiceDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from seamreach.connectors.grpc.schemas import Schema, is_boxed, params_schema


class Method:
    def __init__(self, descriptor: Any, comment: str) -> None:
        service = descriptor.containing_service
        self.name = f"{service.full_name}/{descriptor.name}"
        self.description = comment or f"Calls {self.name}."
        self._descriptor = descriptor
        self._pool = service.file.pool

    @cached_property
    def schema(self) -> Schema:
        return params_schema(self._descriptor.input_type)

    def encode(self, params: dict[str, Any]) -> bytes:
        """Raises `ValueError`."""
        kind = self._descriptor.input_type
        message = message_factory.GetMessageClass(kind)()
        value: Any = params.get("value") if is_boxed(kind) else params
        try:
            return json_format.ParseDict(_with_integers(value), message, descriptor_pool=self._pool).SerializeToString()
        except (json_format.ParseError, TypeError, OverflowError) as error:
            raise ValueError(str(error)) from None

    def decode(self, answer: bytes) -> Any:
        """Raises `ValueError`, as for an `Any` of a type that the descriptors lack."""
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
    """By `package.Service/Method`. Raises `ValueError` if the files do not fit together."""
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
