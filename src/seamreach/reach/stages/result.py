"""Turns what the connector returned into JSON that is within the size cap and holds no secret."""

import msgspec

from seamreach.audit import redact_json
from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.connector import OVERSIZED
from seamreach.reach.errors import ReachError

_encode = msgspec.json.Encoder().encode


def stage(route: Route, rest: Handler) -> Handler:
    action, redact = route.action, route.resources.secrets.redactor.redact
    max_bytes = action.connector.settings.max_result_bytes

    def withhold(call: Call, code: str, reason: str, advice: str) -> msgspec.Raw:
        call.decide("result", "withheld", reason)
        if action.effect == "read":
            raise ReachError(code, f"The result of {action.name} {reason}. {advice}")
        # It took effect, and an error would invite the agent to send it again.
        return msgspec.Raw(_encode({"truncated": True, "note": f"The action succeeded, but its result {reason}."}))

    async def finish(call: Call) -> msgspec.Raw:
        data = await rest(call)
        try:
            if data is not OVERSIZED and len(body := _encode(data)) <= max_bytes:
                return msgspec.Raw(redact_json(body.decode(), redact))
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
            return withhold(call, "upstream_failed", "cannot be given as JSON", "Tell an operator.")
        return withhold(call, "too_large", f"is over {max_bytes:,} bytes", "Ask for less, with a filter or a limit.")

    return finish
