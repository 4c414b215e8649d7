"""Sets the call's one deadline: the request's, the action's or the connector's, under the connector's ceiling.

It counts from the call's arrival. Each later stage that waits holds itself to `call.deadline`. The end of a
server's drain is a deadline too.
"""

from collections.abc import Awaitable
from typing import Any

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.writes.ledger import Ledger


def stage(route: Route, rest: Handler) -> Handler:
    default_ms, ceiling_ms = route.action.timeout_ms, route.action.max_timeout_ms
    ledger, is_write = route.resources.shared(Ledger), route.action.effect == "write"

    def limit(call: Call) -> Awaitable[Any]:
        allowed_ms = min(call.context.deadline_ms or default_ms, ceiling_ms)
        call.deadline = call.started + allowed_ms / 1000
        call.decide("deadline", "set", f"{allowed_ms} ms")
        is_in_batch = call.undelivered is not None
        return ledger.until_cut_off(rest, call) if is_write or is_in_batch else rest(call)

    return limit
