"""Caps the calls that run on a connector at once. A slot that comes free goes to the agent that has the fewest."""

import asyncio
from time import monotonic
from typing import Any

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.health.systems import Systems

RETRY_AFTER_MS = 1000


def stage(route: Route, rest: Handler) -> Handler:
    connector, agent = route.action.connector, route.caller.name
    slots, max_queue = route.resources.shared(Systems).of(connector).slots, connector.settings.max_queue

    async def share(call: Call) -> Any:
        if not slots.take(agent):
            if call.context.dry_run:
                call.decide("share", "would wait")
                return await rest(call)
            await queue(call)
        try:
            return await rest(call)
        finally:
            slots.release(agent)

    async def queue(call: Call) -> None:
        if slots.queued(agent) >= max_queue:
            call.decide("share", "refused")
            message = (
                f"{max_queue:,} calls of this agent are waiting for {connector.name}. Nothing was sent: slow down."
            )
            raise ReachError("overloaded", message, retryable=True, retry_after_ms=RETRY_AFTER_MS)
        call.decide("share", "queued", f"{slots.used} running")
        try:
            async with asyncio.timeout(call.deadline - monotonic()):
                await slots.wait(agent)
        except TimeoutError:
            message = f"{connector.name} was busy with other calls until the deadline. Nothing was sent."
            raise ReachError("deadline_exceeded", message, retryable=True) from None
        call.decide("share", "admitted")

    return share
