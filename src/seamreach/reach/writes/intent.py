"""What a call asks for: as a hash that tells identical calls apart from others, and as a person is shown it."""

from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from seamreach.governance.audit import redact_json
from seamreach.reach.call import Call, Route
from seamreach.reach.policy.redaction import redaction
from seamreach.reach.policy.rules import rules_for

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Key(NamedTuple):
    """Statements take these as `$1` to `$4`."""

    tenant: str
    agent: str
    fingerprint: str
    request_id: str


class Intent(msgspec.Struct, kw_only=True):
    request_id: str
    trace_id: str | None
    tenant: str
    agent: str
    user_stamp: str | None
    action: str
    params: Any


def key_of(route: Route, call: Call) -> Key:
    if call.fingerprint is None:
        call.fingerprint = sha256(_encode_sorted((route.action.name, call.params, call.context.user_stamp))).hexdigest()
    return Key(route.caller.tenant, route.caller.name, call.fingerprint, call.request_id)


def describe(route: Route, call: Call) -> str:
    """An `Intent` as JSON, with no secret and no sensitive field."""
    caller, action = route.caller, route.action.name
    intent = Intent(
        request_id=call.request_id,
        trace_id=call.context.trace_id,
        tenant=caller.tenant,
        agent=caller.name,
        user_stamp=call.context.user_stamp,
        action=action,
        params=rules_for(caller, action).sensitive.hide(call.params)[0],
    )
    return redact_json(_encode(intent).decode(), redaction(caller, route.resources))
