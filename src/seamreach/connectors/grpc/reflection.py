"""Asks a server for the descriptors of its services."""

from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from seamreach.connectors.grpc.channels import Channel
from seamreach.connectors.grpc.methods import missing_imports

MAX_FILES = 5_000


async def reflect(channel: Channel) -> tuple[set[str], list[FileDescriptorProto]]:
    """The services that are served, and their files. Raises `AioRpcError`."""
    try:
        return await _reflect(channel, "v1")
    except grpc.aio.AioRpcError as error:
        if error.code() != grpc.StatusCode.UNIMPLEMENTED:
            raise
    return await _reflect(channel, "v1alpha")  # the two versions differ only in name


async def _reflect(channel: Channel, version: str) -> tuple[set[str], list[FileDescriptorProto]]:
    files: dict[str, FileDescriptorProto] = {}

    async def ask(*questions: dict[str, Any]) -> list[ServerReflectionResponse]:
        requests = [ServerReflectionRequest(**question).SerializeToString() for question in questions]
        answers = await channel.stream(f"grpc.reflection.{version}.ServerReflection/ServerReflectionInfo", requests)
        responses = [ServerReflectionResponse.FromString(answer) for answer in answers]
        for response in responses:
            protos = map(FileDescriptorProto.FromString, response.file_descriptor_response.file_descriptor_proto)
            files.update({proto.name: proto for proto in protos})
        return responses

    listings = await ask({"list_services": "*"})
    services = {service.name for listing in listings for service in listing.list_services_response.service}
    await ask(*({"file_containing_symbol": name} for name in sorted(services) if not name.startswith("grpc.")))
    asked: set[str] = set()
    while (missing := missing_imports(files) - asked) and len(asked) < MAX_FILES:
        asked |= missing
        await ask(*({"file_by_filename": name} for name in missing))
    return services, list(files.values())
