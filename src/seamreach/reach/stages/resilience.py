"""The stages that bound a call's time, spare a system that is down, and name other actions that could serve."""

import math
from collections.abc import Awaitable
from time import monotonic

import msgspec

from seamreach.reach.call import Call, Handler
from seamreach.reach.errors import ReachError
from seamreach.reach.health import System
from seamreach.reach.route import Route

# Never `outcome_unknown`: the first action may have happened, and an alternative would do it twice.
_DOWN = ("degraded", "overloaded", "upstream_failed", "deadline_exceeded")
# A call that timed out says something about the system only if it was given about all of its usual time.
FAIR_SHARE_OF_TIMEOUT = 0.9


def deadline(route: Route, rest: Handler) -> Handler:
    """Sets the call's one deadline: the request's, the action's or the connector's, under the connector's ceiling.

    It counts from the call's arrival. Each later stage that waits holds itself to `call.deadline`. The end of a
    server's drain is a deadline too.
    """
    default_ms, ceiling_ms = route.action.timeout_ms, route.action.max_timeout_ms
    ledger, is_write = route.services.ledger, route.action.effect == "write"

    def limit(call: Call) -> Awaitable[msgspec.Raw]:
        allowed_ms = min(call.context.deadline_ms or default_ms, ceiling_ms)
        call.deadline = call.started + allowed_ms / 1000
        call.decide("deadline", "set", f"{allowed_ms} ms")
        is_in_batch = call.undelivered is not None
        return ledger.until_cut_off(rest, call) if is_write or is_in_batch else rest(call)

    return limit


def alternatives(route: Route, rest: Handler) -> Handler:
    """Tells an agent whose system is down which other actions could serve. Whether to use one is the agent's choice."""
    names = route.action.settings.alternatives
    if not names:
        return rest
    systems, actions = route.services.systems, route.catalog.actions

    async def offer(call: Call) -> msgspec.Raw:
        try:
            return await rest(call)
        except ReachError as error:
            if error.code in _DOWN:
                allowed = (
                    actions[name] for name in names if name in actions and actions[name].is_open_to(route.caller)
                )
                error.alternatives = [action.name for action in allowed if systems.of(action.connector).is_available]
                if error.alternatives:
                    error.message += f" If it serves your purpose, {' or '.join(error.alternatives)} is available."
            raise

    return offer


def breaker(route: Route, rest: Handler) -> Handler:
    """Fails a call at once while its system is down, chooses an instance for it, and counts how it ended."""
    system = route.system
    fair_s = route.action.timeout_ms / 1000 * FAIR_SHARE_OF_TIMEOUT

    async def guard(call: Call) -> msgspec.Raw:
        if (ticket := system.breaker.admit()) is None:
            raise degraded(system, call)
        succeeded: bool | None = None
        had_time = call.deadline - monotonic() >= fair_s
        try:
            if (instance := system.choose()) is None:
                raise degraded(system, call)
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
            system.breaker.report(ticket, succeeded)
            if succeeded is not None:
                system.retries.report(succeeded)

    return guard


def degraded(system: System, call: Call) -> ReachError:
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
