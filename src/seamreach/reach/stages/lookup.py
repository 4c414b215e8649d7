"""Answers a call to an action that does not exist. It suggests names, and never runs a near one."""

from bisect import bisect
from typing import NoReturn

from seamreach.core.errors import nearest
from seamreach.governance.access.callers import Caller
from seamreach.reach.call import Call, Handler
from seamreach.reach.catalog import Catalog
from seamreach.reach.errors import ReachError

MAX_LISTED = 10
# Comparing two names is slow, and callers choose when it happens.
MAX_COMPARED = 100


def not_found(caller: Caller, catalog: Catalog) -> Handler:
    def refuse(call: Call) -> NoReturn:
        call.decide("lookup", "refused")
        name = call.envelope.action
        names = [action.name for action in catalog.open_to(caller)]
        if len(names) > MAX_COMPARED:
            names.sort()
            middle = bisect(names, name)
            names = names[max(0, middle - MAX_COMPARED // 2) : middle + MAX_COMPARED // 2]
        close = nearest(name, names, count=3)
        hint = f"Did you mean {' or '.join(close)}?" if close else may_call(caller, catalog)
        raise ReachError("action_not_found", f'There is no action "{name}". {hint}', details={"suggestions": close})

    return refuse


def may_call(caller: Caller, catalog: Catalog) -> str:
    """A sentence that names what the caller can do instead."""
    actions = catalog.open_to(caller)
    if not actions:
        return "This agent may call no action."
    more = f" and {len(actions) - MAX_LISTED} more" if len(actions) > MAX_LISTED else ""
    return f"This agent may call {', '.join(action.name for action in actions[:MAX_LISTED])}{more}."
