"""Adds the parameters that the config fixes. The agent can neither see nor set them."""

from copy import deepcopy
from typing import Any

from seamreach.core import exact_json
from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.policy.rules import rules_for, takes


def stage(route: Route, rest: Handler) -> Handler:
    action = route.action
    every = rules_for(route.caller, action.name).fixed
    fixed = {name: value for name, value in every.items() if takes(action.info.params, name)}
    if not fixed:
        return rest
    reserved = {name.casefold() for name in fixed}  # many systems ignore the case of a name
    quoted = [exact_json.encode({name: value}).decode()[1:-1] for name, value in fixed.items()]

    def conceal(text: str) -> str:
        for pair in quoted:
            text = text.replace(pair, "…")
        return text

    async def fill(call: Call) -> Any:
        if given := [name for name in call.params if name.casefold() in reserved]:
            call.decide("fixed", "refused", given[0])
            raise ReachError(
                "policy_violation",
                f'This agent may not set "{given[0]}" on {action.name}. Leave it out and call again.',
            )
        call.params = call.params | deepcopy(fixed)
        call.decide("fixed", "added")
        try:
            return await rest(call)
        except ReachError as error:
            if error.code == "invalid_params" and "problems" in error.details:  # one may quote all the parameters
                error.message = conceal(error.message)
                error.details["problems"] = list(map(conceal, error.details["problems"]))
            raise

    return fill
