"""Holds all agents together to the connector's rate."""

import math
from typing import Any

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.health.systems import Systems


def stage(route: Route, rest: Handler) -> Handler:
    connector, agent = route.action.connector, route.caller.name
    rate = route.resources.shared(Systems).of(connector).rate
    if rate is None:
        return rest

    async def pace(call: Call) -> Any:
        if wait_s := rate.take(agent, dry_run=call.context.dry_run):
            call.decide("rate", "refused")
            raise ReachError(
                "rate_limited",
                f"{connector.name} takes {rate.settings.calls:,} calls a {rate.settings.per}, and nothing was sent. "
                f"Try again in {wait_s:.2g} s.",
                retryable=True,
                retry_after_ms=math.ceil(wait_s * 1000),
            )
        call.decide("rate", "allowed")
        try:
            return await rest(call)
        finally:
            if not call.sent and not call.context.dry_run:
                rate.give_back(agent)

    return pace
