"""An action as one agent is shown it."""

from seamreach.access.callers import Caller
from seamreach.reach.envelope import ActionInfo


def shown_to(caller: Caller, info: ActionInfo) -> ActionInfo:
    return info
