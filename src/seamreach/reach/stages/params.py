"""Checks the parameters against the action's schema, and then asks the connector."""

import asyncio
from inspect import isawaitable
from typing import Any

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError


def stage(route: Route, rest: Handler) -> Handler:
    action, connector = route.action, route.action.connector

    async def check(call: Call) -> Any:
        connector.calls_running += 1  # this is the first stage that uses it, or waits
        try:
            problems = action.validator.problems(call.params)
            if not problems:
                try:
                    pending = connector.validate_params(action.name, call.params)
                    if pending is not None and isawaitable(pending):
                        async with asyncio.timeout(action.timeout_ms / 1000):
                            await pending
                except TimeoutError:
                    message = f"{connector.name} did not check the parameters in time. Nothing was sent."
                    raise ReachError("deadline_exceeded", message, retryable=True) from None
                except ValueError as error:
                    problems = [str(error).rstrip(".")]
            if problems:
                call.decide("params", "refused")
                raise ReachError(
                    "invalid_params",
                    f"The parameters of {action.name} are not valid: {'; '.join(problems)}. "
                    "Correct them and call again.",
                    details={"problems": problems},
                )
            call.decide("params", "valid")
            return await rest(call)
        finally:
            connector.calls_running -= 1

    return check
