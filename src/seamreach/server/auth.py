"""Finds out who sent a request, from its credential alone."""

from starlette.types import Scope

from seamreach.access.callers import Caller
from seamreach.access.directory import Directory
from seamreach.access.operators import Level, Operator
from seamreach.reach.errors import ReachError


async def require_agent(scope: Scope, directory: Directory, body: bytes = b"") -> Caller:
    key = _bearer_key(scope)
    if caller := directory.authenticate(key):
        return caller
    if directory.is_admin(key):
        raise ReachError("unauthenticated", "This is the admin key, which calls no actions. Use an agent's key.")
    raise ReachError("unauthenticated", "The key is not known. Use one from agents.<name>.key in the gateway's config.")


async def require_operator(
    scope: Scope, directory: Directory, at_least: Level = "viewer", body: bytes = b""
) -> Operator:
    key = _bearer_key(scope)
    if not directory.is_admin(key):
        code = "denied" if directory.authenticate(key) else "unauthenticated"
        raise ReachError(code, "This needs an operator's key. Use admin.key from the gateway's config.")
    return Operator("admin", "admin")


def _bearer_key(scope: Scope) -> bytes:
    for name, value in scope["headers"]:
        if name == b"authorization" and value[:7].lower() == b"bearer ":
            return bytes(value[7:].strip())
    raise ReachError("unauthenticated", "The request has no key. Send the header `Authorization: Bearer <key>`.")
