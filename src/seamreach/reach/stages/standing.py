"""Says in the record whose action this is, and stops an agent that an operator has suspended."""

from collections.abc import Awaitable
from typing import Any

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.controls import Controls, suspension
from seamreach.reach.errors import ReachError


def stage(route: Route, rest: Handler) -> Handler:
    agent, suspended = route.caller.name, route.resources.shared(Controls).suspended
    system, price = route.action.connector.name, route.action.settings.price_usd

    def admit(call: Call) -> Awaitable[Any]:
        call.record.system, call.record.price_usd = system, price
        if agent in suspended:
            call.decide("suspension", "refused", f"by {suspended[agent]}")
            raise ReachError("denied", suspension(agent))
        return rest(call)

    return admit
