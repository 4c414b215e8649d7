"""A gRPC server on grpcio, in the test's own loop, with a descriptor set from protoc."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from importlib.resources import files

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_reflection.v1alpha import reflection
from grpc_tools import protoc

PROTO = """
syntax = "proto3";
package shop.v1;
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";

message Order {
  enum State { NEW = 0; PAID = 1; }
  int64 order_id = 1;
  string note = 2;
  State state = 3;
  repeated Order parts = 4;
  map<string, int32> counts = 5;
  google.protobuf.Timestamp placed_at = 6;
  google.protobuf.Struct extra = 7;
  bytes seal = 8;
  oneof payment { string card = 9; string voucher = 10; }
}

service Orders {
  rpc Watch(Order) returns (stream Order);
  // Gives the order back.
  rpc Echo(Order) returns (Order);
  rpc Fail(Order) returns (Order);
  rpc Hang(Order) returns (Order);
  // Gives the order as `order_id` parts of another.
  rpc Repeat(Order) returns (Order);
  rpc Pad(google.protobuf.Int32Value) returns (Order);
}
"""


def compile_descriptors(folder, *options):
    (folder / "shop.proto").write_text(PROTO)
    includes = (f"-I{folder}", f"-I{files('grpc_tools') / '_proto'}")
    assert protoc.main(["protoc", *includes, *options, f"--descriptor_set_out={folder / 'shop.pb'}", "shop.proto"]) == 0
    return folder / "shop.pb"


@dataclass
class Shop:
    noted: list = field(default_factory=list)
    callers: list = field(default_factory=list)
    """The connection and the metadata of each call."""
    serving: bool = True


@asynccontextmanager
async def grpc_server(port, folder, *, reflects=True, certificate=None):
    pool, shop = descriptor_pool.DescriptorPool(), Shop()
    descriptors = compile_descriptors(folder, "--include_imports", "--include_source_info").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        pool.Add(file)
    order, number = (
        message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        for name in ("shop.v1.Order", "google.protobuf.Int32Value")
    )

    def handler(name):
        async def handle(request, context):
            shop.noted.append(name)
            shop.callers.append((context.peer(), dict(context.invocation_metadata())))
            if name == "Fail":
                asked = order.FromString(request)
                await context.abort(grpc.StatusCode[asked.note], asked.card or "the shop says no")
            if name == "Hang":
                try:
                    await asyncio.Event().wait()
                finally:
                    shop.noted.append("cancelled")
            if name == "Repeat":
                part = order.FromString(request)
                return order(parts=[part] * part.order_id).SerializeToString()
            return order(note="x" * number.FromString(request).value).SerializeToString() if name == "Pad" else request

        return grpc.unary_unary_rpc_method_handler(handle)

    async def check(request, context):
        return b"\x08\x01" if shop.serving else b"\x08\x02"

    server = grpc.aio.server()
    services = {
        "shop.v1.Orders": {name: handler(name) for name in ("Echo", "Fail", "Hang", "Pad", "Repeat")},
        "grpc.health.v1.Health": {"Check": grpc.unary_unary_rpc_method_handler(check)},
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(*each) for each in services.items()])
    if reflects:
        reflection.enable_server_reflection([*services, reflection.SERVICE_NAME], server, pool)
    if certificate:
        pair = (certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())
        server.add_secure_port(f"127.0.0.1:{port}", grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    try:
        yield shop
    finally:
        await server.stop(None)
