"""Fails a call at once while its system is down, chooses an instance for it, and counts how it ended."""

import math
from time import monotonic
from typing import Any

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.health.system import System
from seamreach.reach.health.systems import Systems

# A call that timed out says something about the system only if it was given about all of its usual time.
FAIR_SHARE_OF_TIMEOUT = 0.9


def stage(route: Route, rest: Handler) -> Handler:
    system = route.resources.shared(Systems).of(route.action.connector)
    fair_s = route.action.timeout_ms / 1000 * FAIR_SHARE_OF_TIMEOUT

    async def guard(call: Call) -> Any:
        breaker = system.breaker
        if call.context.dry_run:
            if breaker.wait_s or not any(instance.in_service for instance in system.instances.values()):
                raise _degraded(system, call)
            call.decide("breaker", breaker.state)
            return await rest(call)
        if (ticket := breaker.admit()) is None:
            raise _degraded(system, call)
        succeeded: bool | None = None
        had_time = call.deadline - monotonic() >= fair_s
        try:
            if (instance := system.choose()) is None:
                raise _degraded(system, call)
            if ticket.is_probe:
                call.decide("breaker", "probe")
            call.instance = instance
            result = await rest(call)
            succeeded = call.sent or None  # a stored outcome is no news
            return result
        except ReachError:
            is_at_fault = call.fault == "system" or (call.fault == "timeout" and had_time)
            if is_at_fault and not system.has_sound_instance(besides=call.instance):
                succeeded = False
            raise
        finally:
            breaker.report(ticket, succeeded)
            if succeeded is not None:
                system.retries.report(succeeded)

    return guard


def _degraded(system: System, call: Call) -> ReachError:
    breaker, name = system.breaker, system.connector.name
    if any(instance.in_service for instance in system.instances.values()):
        reason, wait_s = breaker.reason, breaker.wait_s
    else:
        problems = (instance.problem for instance in system.instances.values())
        reason = next(filter(None, problems), "no instance of it is running")
        wait_s = min(5.0, system.connector.settings.health.interval_ms / 1000)
    call.decide("breaker", "refused", reason)
    return ReachError(
        "degraded",
        f"{name} is not available: {reason}. Nothing was sent. Try again in {math.ceil(wait_s)} s.",
        retryable=True,
        retry_after_ms=max(1, math.ceil(wait_s * 1000)),
    )
