"""Holds a call to the agent's intent policies: when it may call, with which values, and which fields it may touch."""

import math
import time
from collections.abc import Awaitable
from typing import Any, NoReturn

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.policy.rules import AllowedValues, Hours, rules_for, takes_path
from seamreach.reach.policy.sensitive import MASKED, SensitiveFields
from seamreach.reach.policy.validation import NearMisses, declared_paths, stray_parameter


def stage(route: Route, rest: Handler) -> Handler:
    action = route.action
    rules = rules_for(route.caller, action.name)
    if not rules.policies:
        return rest
    stray = next((found[1] for policy in rules.policies if (found := stray_parameter(policy, route.catalog))), None)
    near_misses = NearMisses(rules.policies, action)
    names_fields = any(policy.values or policy.fixed for policy in rules.policies)
    declared_miss = near_misses.declared(declared_paths(action.info.params)) if names_fields else None
    all_hours = [Hours(policy) for policy in rules.policies if policy.hours]
    all_values = [
        AllowedValues(name, allowed)
        for policy in rules.policies
        for name, allowed in policy.values.items()
        if name not in rules.fixed and takes_path(action.info.params, name)
    ]

    def check(call: Call) -> Awaitable[Any]:
        if miss := declared_miss or near_misses.given(call.params):
            _refuse(call, "config", f"This agent's call is refused: {miss.describe(action.name)}")
        if stray:
            advice = "An operator must correct the name in the config."
            _refuse(call, "config", f'A policy of this agent names "{stray}", which its actions do not take. {advice}')
        for hours in all_hours:
            if (wait_s := hours.closed_for_s(time.time())) is not None:
                message = f"This agent may call {action.name} only during {hours.text}. Call again then."
                _refuse(call, "hours", message, retry_after_ms=math.ceil(wait_s * 1000))
        for values in all_values:
            if not values.admit(call.params):
                message = f'For this agent, "{values.name}" of {action.name} must be given, and be {values}.'
                _refuse(call, "values", message)
        if rules.sensitive:
            _check_fields(call, rules.sensitive)
        call.decide("policy", "allowed")
        return rest(call)

    return check


def _check_fields(call: Call, sensitive: SensitiveFields) -> None:
    for field, rule, value in sensitive.hide(call.envelope.params)[1]:
        if rule == "refuse":
            _refuse(call, "sensitive", f'This agent may not use the field "{field[:80]}". Leave it out and call again.')
        if value == MASKED:  # it was read, and would now overwrite the real value
            _refuse(call, "sensitive", f'"{field[:80]}" holds {MASKED}, which is not its value. Leave it out.')


def _refuse(call: Call, rule: str, message: str, *, retry_after_ms: int | None = None) -> NoReturn:
    call.decide("policy", "refused", rule)
    raise ReachError("policy_violation", message, retry_after_ms=retry_after_ms, details={"rule": rule})
