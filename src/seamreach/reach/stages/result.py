"""Turns what the connector returned into JSON that is within the size cap and holds no secret or sensitive field."""

import msgspec

from seamreach.governance.audit import redact_json
from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.connector import OVERSIZED
from seamreach.reach.policy.results import screened, too_large, withhold

_encode = msgspec.json.Encoder().encode


def stage(route: Route, rest: Handler) -> Handler:
    action, redact = route.action, route.resources.secrets.redactor.redact
    max_bytes = action.connector.settings.max_result_bytes

    async def finish(call: Call) -> msgspec.Raw:
        data = await rest(call)
        try:
            if data is not OVERSIZED and len(body := _encode(data)) <= max_bytes:
                return msgspec.Raw(redact_json(body.decode(), redact))
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
            return withhold(route, call, "upstream_failed", "cannot be given as JSON", "Tell an operator.")
        return too_large(route, call, max_bytes)

    return screened(route, finish)
