"""Lets a call through only if the agent has a grant for it, and speaks for nobody else."""

from collections.abc import Awaitable
from typing import Any, NoReturn

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.stages.lookup import may_call


def stage(route: Route, rest: Handler) -> Handler:
    caller, action = route.caller, route.action
    own_names, own_tenants = (None, caller.name), (None, caller.tenant)

    def admit(call: Call) -> Awaitable[Any]:
        if call.envelope.agent_id not in own_names or call.envelope.tenant not in own_tenants:
            call.decide("grant", "refused", "the envelope names another agent or tenant")
            raise ReachError(
                "denied",
                f'This key belongs to agent "{caller.name}" of tenant "{caller.tenant}", and the envelope names '
                "another. Leave out agent_id and tenant.",
            )
        call.decide("grant", "allowed")
        return rest(call)

    def refuse(call: Call) -> NoReturn:
        if caller.grants.forbid(action.name, action.effect):
            reason, fix = "is denied", f"take it out of the `deny` of {caller.place} or its roles"
        else:
            reason, fix = "has no grant for", f"add it to {caller.place}.allow"
        call.decide("grant", "refused", f"{caller.name} {reason} {action.name}")
        raise ReachError(
            "denied",
            f'Agent "{caller.name}" {reason} {action.name}. {may_call(caller, route.catalog)} '
            f"To allow this one, an operator can {fix}.",
        )

    return admit if caller.grants.permit(action.name, action.effect) else refuse
