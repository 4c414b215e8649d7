"""Counts the call against the agent's budgets. One that is never sent uses up nothing."""

from typing import Any

from seamreach.core.store import StoreError
from seamreach.governance.limits.quotas import BudgetExhausted, Quotas, Unpriced
from seamreach.reach.announcer import Announcer
from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.resources import Resources


def quotas(resources: Resources) -> Quotas:
    """For `resources.shared`: actions and models draw on the same counters."""
    announcer = resources.shared(Announcer)
    return Quotas(resources.store, on_warning=lambda text, facts: announcer.announce("budget", text, **facts))


def stage(route: Route, rest: Handler) -> Handler:
    caller, action, price = route.caller, route.action, route.action.settings.price_usd
    meter = route.resources.shared(quotas).meter(caller.name, caller.tenant, caller.budgets, action=action.name)
    if meter is None:
        return rest

    async def count(call: Call) -> Any:
        user, hold = call.context.user_stamp, None
        try:
            if call.context.dry_run:
                await meter.check(user=user, usd=price)
            else:
                hold = await meter.reserve(user=user, usd=price, deadline=call.deadline)
        except (BudgetExhausted, Unpriced, StoreError, TimeoutError) as error:
            call.decide("budget", "refused")
            raise _refusal(error, route) from None
        call.decide("budget", "reserved")
        try:
            return await rest(call)
        finally:
            if hold is not None and not call.sent:
                hold.release()

    return count


def _refusal(error: Exception, route: Route) -> ReachError:
    action = route.action
    if isinstance(error, BudgetExhausted):
        wait_ms = error.retry_after_ms
        return ReachError(
            "budget_exhausted", str(error), retryable=wait_ms is not None, retry_after_ms=wait_ms, details=error.details
        )
    if isinstance(error, Unpriced):
        setting = f"connectors.{action.connector.name}.actions.{action.name}.price_usd"
        return ReachError("budget_exhausted", f"{action.name} was not sent: {error}. An operator can set {setting}.")
    message = "The gateway could not check this agent's budget, so it sent nothing. Try again shortly."
    return ReachError("overloaded", message, retryable=True)
