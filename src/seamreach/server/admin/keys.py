"""Stored keys."""

from starlette.routing import Route

from seamreach.governance.access.keys import KeyInfo, KeyRequest, KeyRequestError
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway
from seamreach.runtime.operations.switches import record_change
from seamreach.server.admin.routing import Asked, operator_route


async def list_keys(asked: Asked) -> list[KeyInfo]:
    """Every stored key, without its secret."""
    return await asked.gateway.snapshot.directory.stored.all()


async def create_key(asked: Asked) -> KeyInfo:
    """Makes a key. This answer is the only place that it is ever shown."""
    snapshot, wanted = asked.gateway.snapshot, await asked.body(KeyRequest)
    try:
        issued = await snapshot.directory.stored.create(wanted, snapshot.config.access, by=asked.operator.name)
    except KeyRequestError as error:
        raise ReachError("invalid_request", f"No key was made: {error}") from None
    record_change(asked.gateway, "create key", asked.author, name=issued.name, kind=issued.kind, holder=issued.holder)
    return issued


async def revoke_key(asked: Asked) -> KeyInfo:
    """Revokes a key, on every node within a second."""
    directory = asked.gateway.snapshot.directory
    try:
        revoked = await directory.stored.revoke(asked["name"], by=asked.operator.name)
    except KeyRequestError as error:
        raise ReachError("not_found", f"Nothing was revoked: {error}") from None
    record_change(asked.gateway, "revoke key", asked.author, name=revoked.name)
    await directory.catch_up()
    return revoked


def routes(gateway: Gateway) -> list[Route]:
    return [
        operator_route(gateway, "/admin/keys", list_keys, level="admin"),
        operator_route(gateway, "/admin/keys", create_key, post="admin"),
        operator_route(gateway, "/admin/keys/{name}/revoke", revoke_key, post="admin"),
    ]
