"""Leaves one record for a call, however it ends, and lets no error out with a secret in it."""

import logging
import traceback
from collections.abc import Callable

import msgspec

from seamreach.access.callers import Caller
from seamreach.audit import redact_json
from seamreach.reach.call import Call, Handler
from seamreach.reach.errors import ReachError
from seamreach.reach.resources import Resources
from seamreach.store import StoreError

_logger = logging.getLogger("seamreach.reach")


async def recorded(chain: Handler, caller: Caller | None, call: Call, resources: Resources) -> msgspec.Raw:
    if resources.audit.behind:
        await _catch_up(call, resources)
    record, redact = call.record, _redaction(caller, resources)
    if caller is None:
        record.params = None  # a stranger cannot fill the store
    else:
        record.agent, record.tenant = caller.name, caller.tenant
    try:
        data: msgspec.Raw = await chain(call)
    except Exception as cause:
        error = cause if isinstance(cause, ReachError) else _internal(call, redact)
        error.request_id = call.request_id
        error.message = redact(error.message)
        error.args = error.code, error.message
        if error.details:
            error.details = msgspec.json.decode(redact_json(msgspec.json.encode(error.details).decode(), redact))
        record.outcome, record.message = error.code, error.message
        raise error from None  # its cause has not been redacted
    except BaseException:
        if record.outcome == "ok":
            record.outcome = "cancelled"
        raise
    finally:
        record.duration_ms = call.elapsed_ms()
        resources.audit.add(record, redact)
    return data


def _redaction(caller: Caller | None, resources: Resources) -> Callable[[str], str]:
    shared = resources.secrets.redactor.redact
    return shared if caller is None else lambda text: caller.redactor.redact(shared(text))


async def _catch_up(call: Call, resources: Resources) -> None:
    try:
        while resources.audit.behind:
            await resources.audit.flush()
    except StoreError:
        message = "The gateway cannot store its audit records, so it sent nothing. Try again later."
        raise ReachError("overloaded", message, retryable=True, request_id=call.request_id) from None


def _internal(call: Call, redact: Callable[[str], str]) -> ReachError:
    _logger.error("%s", redact(f"call {call.request_id} failed:\n{traceback.format_exc()}"))
    sent = "The call was sent, so do not repeat it." if call.record.attempts else "Nothing was sent."
    return ReachError("internal", f"The gateway failed, and has logged why. {sent}")
