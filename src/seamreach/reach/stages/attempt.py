"""Makes one attempt through the connector, under the deadline. A write that may have run is never called a failure."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import iscoroutinefunction
from time import monotonic
from typing import Any

from seamreach.audit import Attempt
from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.catalog import Action
from seamreach.reach.connector import Context
from seamreach.reach.errors import HTTP_STATUS, ReachError


def handler(route: Route) -> Handler:
    caller, action = route.caller, route.action
    invoke: Callable[..., Awaitable[Any]] = action.connector.invoke
    if not iscoroutinefunction(invoke):
        invoke = partial(asyncio.to_thread, invoke)

    async def attempt(call: Call) -> Any:
        remaining_s = call.deadline - monotonic()
        if remaining_s <= 0:
            raise _late(action, call)
        context = Context(
            call.request_id, caller.name, caller.tenant, call.context.trace_id, call.context.user_stamp,
            call.identity, call.deadline,
        )  # fmt: skip
        at_ms, outcome, timeout = call.elapsed_ms(), "ok", asyncio.timeout(remaining_s)
        try:
            async with timeout:
                return await invoke(action.name, call.params, context)
        except Exception as cause:
            error = _late(action, call) if timeout.expired() else _failure(action, cause)
            if _in_doubt(action, context) and HTTP_STATUS.get(error.code, 500) >= 500:
                error = _unknown(action, error)
            error.upstream_status = context.upstream_status = error.upstream_status or context.upstream_status
            outcome = error.code
            raise error from cause
        except asyncio.CancelledError:
            outcome = call.record.outcome = "outcome_unknown" if _in_doubt(action, context) else "cancelled"
            raise
        finally:
            call.sent = call.sent or context.may_have_run or context.upstream_status is not None
            status = call.record.upstream_status = context.upstream_status
            duration_ms = int((call.elapsed_ms() - at_ms) * 1000) / 1000
            call.record.attempts.append(Attempt(action.connector.name, at_ms, duration_ms, outcome, status))

    return attempt


def _in_doubt(action: Action, context: Context) -> bool:
    return action.effect == "write" and context.may_have_run


def _late(action: Action, call: Call) -> ReachError:
    allowed_ms = round((call.deadline - call.started) * 1000)
    return ReachError("deadline_exceeded", f"{action.name} did not finish within {allowed_ms} ms.", retryable=True)


def _failure(action: Action, cause: Exception) -> ReachError:
    if isinstance(cause, ReachError):
        return cause
    return ReachError(
        "upstream_failed", f"The connector {action.connector.name} failed: {type(cause).__name__}: {cause}"
    )


def _unknown(action: Action, error: ReachError) -> ReachError:
    return ReachError(
        "outcome_unknown",
        f"{action.name} was sent, and may or may not have taken effect. Do not send it again: check with a read, "
        f"or ask a person. {error.message}",
        upstream_status=error.upstream_status,
        details={**error.details, "cause": error.code},
    )
