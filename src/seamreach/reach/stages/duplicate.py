"""Answers a write that repeats an earlier one, before any policy or budget can refuse it or charge for it."""

from typing import Any

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.writes.intent import key_of
from seamreach.reach.writes.ledger import Ledger


def stage(route: Route, rest: Handler) -> Handler:
    if route.action.effect != "write":
        return rest
    ledger = route.resources.shared(Ledger)

    async def check(call: Call) -> Any:
        if call.watch_caller is not None:
            call.watch_caller()
        if (answer := await ledger.earlier_answer(key_of(route, call), call)) is not None:
            return answer
        call.decide("duplicate", "overridden" if call.context.repeat else "new")
        return await rest(call)

    return check
