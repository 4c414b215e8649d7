"""Unary gRPC methods as actions."""

from seamreach.core.errors import import_extra

import_extra("grpc_reflection", extra="grpc")  # it needs both of the others
