"""Each action, and the agents that may call it."""

from typing import TYPE_CHECKING, Any

from msgspec import Struct

if TYPE_CHECKING:  # a command that asks a running gateway needs only `ActionState`
    from seamreach.runtime.gateway import Snapshot

MAX_CALLERS_LISTED = 50


class ActionState(Struct, kw_only=True):
    name: str
    connector: str
    effect: str
    description: str
    params: dict[str, Any]
    agents: list[str]
    """The first few that may call it."""


def action_states(snapshot: "Snapshot", agent: str | None = None) -> list[ActionState]:
    callers = (
        [snapshot.directory.agent(agent)] if agent else list(snapshot.directory.callers.values())[:MAX_CALLERS_LISTED]
    )
    states = (
        ActionState(
            name=name,
            connector=action.connector.name,
            effect=action.effect,
            description=action.info.description,
            params=action.info.params,
            agents=[caller.name for caller in callers if action.is_open_to(caller)],
        )
        for name, action in sorted(snapshot.catalog.actions.items())
    )
    return [state for state in states if state.agents or not agent]
