"""Sets the call's one deadline: the request's, the action's or the connector's, under the connector's ceiling.

It counts from the call's arrival. Each later stage that waits holds itself to `call.deadline`.
"""

from collections.abc import Awaitable
from typing import Any

from seamreach.reach.call import Call, Handler, Route


def stage(route: Route, rest: Handler) -> Handler:
    default_ms, ceiling_ms = route.action.timeout_ms, route.action.max_timeout_ms

    def limit(call: Call) -> Awaitable[Any]:
        allowed_ms = min(call.context.deadline_ms or default_ms, ceiling_ms)
        call.deadline = call.started + allowed_ms / 1000
        call.decide("deadline", "set", f"{allowed_ms} ms")
        return rest(call)

    return limit
