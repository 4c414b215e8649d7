"""Leaves one record for a call, however it ends, and lets no error out with a secret in it."""

import logging
import traceback
from collections.abc import Callable
from functools import partial

import msgspec

from seamreach.core import exact_json
from seamreach.core.store import StoreError
from seamreach.governance.access.callers import Caller
from seamreach.governance.audit import redact_json
from seamreach.governance.audit.redaction import RecordRedaction
from seamreach.governance.limits.rates import Rate
from seamreach.governance.limits.settings import RateSettings
from seamreach.reach.call import Call, Handler
from seamreach.reach.errors import ReachError
from seamreach.reach.policy.redaction import redaction
from seamreach.reach.policy.rules import Rules, rules_for
from seamreach.reach.policy.sensitive import scrub
from seamreach.reach.resources import Resources
from seamreach.reach.writes.ledger import problem_of

_GONE = ("caller", "gone")
_logger = logging.getLogger("seamreach.reach")


def recorded(chain: Handler, caller: Caller | None, resources: Resources) -> Handler:
    """Wraps the whole chain. `resources` are those of the action's connector, if the action is known."""
    return partial(_run, chain, caller, resources, redaction(caller, resources))


async def _run(
    chain: Handler, caller: Caller | None, resources: Resources, redact: RecordRedaction, call: Call
) -> msgspec.Raw:
    record = call.record
    if caller is None:
        record.params = None  # a stranger cannot fill the store
    else:
        record.agent, record.tenant = caller.name, caller.tenant
    if resources.audit.behind:
        await _catch_up(call, resources, redact)
    try:
        data: msgspec.Raw = await chain(call)
    except Exception as cause:
        error = cause if isinstance(cause, ReachError) else _internal(call, redact)
        error.request_id = call.request_id
        error.message = redact(error.message)
        error.args = error.code, error.message
        if error.details:
            error.details = exact_json.decode(redact_json(exact_json.encode(error.details).decode(), redact.every))
        record.outcome, record.message = error.code, error.message
        if call.context.dry_run and caller is not None and error.code != "internal":
            return _dry_run_report(call, error)
        raise error from None  # its cause has not been redacted
    except BaseException:
        if record.outcome == "ok" and not any((step.stage, step.verdict) == _GONE for step in record.decisions):
            record.outcome = "cancelled"
        raise
    else:
        return _dry_run_report(call, None) if call.context.dry_run else data
    finally:
        if caller is not None and caller.policies:
            _mask_record(caller, call, redact)
        if not call.sent:
            record.price_usd = None
        record.duration_ms = call.elapsed_ms()
        resources.audit.add(record, redact)


def outlived_caller(call: Call, error: BaseException | None) -> None:
    """Has the record of a cancelled call say how its write really ended."""
    call.decide(*_GONE)
    if isinstance(error, ReachError):
        call.record.outcome, call.record.message = error.code, error.message
    elif error is not None:
        call.record.outcome = "outcome_unknown" if call.sent else "internal"


def _dry_run_report(call: Call, refusal: ReachError | None) -> msgspec.Raw:
    call.record.outcome = "dry_run"
    report = {
        "dry_run": True,
        "allowed": refusal is None,
        "decisions": call.record.decisions,
        "error": refusal and problem_of(refusal),
    }
    return msgspec.Raw(exact_json.encode(report))


def _mask_record(caller: Caller, call: Call, redact: Callable[[str], str]) -> None:
    record = call.record
    # A misspelt action is meant for some policy, but nobody knows which.
    known = not any(decision.stage == "lookup" for decision in record.decisions)
    sensitive = (rules_for(caller, call.envelope.action) if known else Rules(caller.policies)).sensitive
    if sensitive:
        record.params, found = sensitive.hide(exact_json.decode(record.params))
        record.message = record.message and scrub(redact(record.message), found)


async def _catch_up(call: Call, resources: Resources, redact: Callable[[str], str]) -> None:
    try:
        await resources.audit.catch_up()
    except StoreError:
        message = "The gateway cannot store its audit records, so it sent nothing. Try again later."
        record = call.record
        if not resources.shared(_overload_records).take(record.agent or ""):
            call.decide("audit", "refused")
            record.params, record.outcome, record.message = None, "overloaded", message
            record.duration_ms = call.elapsed_ms()
            resources.audit.add(record, redact)
        raise ReachError("overloaded", message, retryable=True, request_id=call.request_id) from None


def _overload_records(resources: Resources) -> Rate:
    """These wait in memory for as long as the store is down, so there cannot be one for every call of a flood."""
    return Rate(RateSettings(calls=1_000, per="hour", burst=10_000))


def _internal(call: Call, redact: Callable[[str], str]) -> ReachError:
    _logger.error("%s", redact(f"call {call.request_id} failed:\n{traceback.format_exc()}"))
    sent = "The call was sent, so do not repeat it." if call.record.attempts else "Nothing was sent."
    return ReachError("internal", f"The gateway failed, and has logged why. {sent}")
