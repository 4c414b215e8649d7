"""Chooses the identity that the agent calls the connector as. There is no fallback to a shared one."""

from collections.abc import Awaitable
from typing import Any

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError


def stage(route: Route, rest: Handler) -> Handler:
    if not route.action.identities:
        return rest
    agent, connector = route.caller.name, route.action.connector.name
    identity = route.action.identity_for(route.caller)

    def assume(call: Call) -> Awaitable[Any]:
        if identity is None:
            call.decide("identity", "refused")
            raise ReachError(
                "denied",
                f'Agent "{agent}" has no identity on {connector}, so it cannot call {route.action.name}. '
                f"An operator can set {route.caller.place}.identities.{connector}.",
            )
        call.identity, call.record.identity = identity, identity.name
        call.decide("identity", "mapped", identity.name)
        return rest(call)

    return assume
