"""Tells an agent whose system is down which other actions could serve. Whether to use one is the agent's choice."""

from typing import Any

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.health.systems import Systems

# Never `outcome_unknown`: the first action may have happened, and an alternative would do it twice.
_DOWN = ("degraded", "overloaded", "upstream_failed", "deadline_exceeded")


def stage(route: Route, rest: Handler) -> Handler:
    names = route.action.settings.alternatives
    if not names:
        return rest
    systems, actions = route.resources.shared(Systems), route.catalog.actions

    async def offer(call: Call) -> Any:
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
