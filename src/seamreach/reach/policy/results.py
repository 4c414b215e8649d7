"""Keeps from an agent what its policy says that it may not see, in results and in a system's errors."""

from collections.abc import Iterable

import msgspec

from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.policy.rules import rules_for
from seamreach.reach.policy.sensitive import SensitiveFields, decode_exactly, scrub

_encode = msgspec.json.Encoder().encode


def withhold(route: Route, call: Call, code: str, reason: str, advice: str) -> msgspec.Raw:
    call.decide("result", "withheld", reason)
    if route.action.effect == "read":
        raise ReachError(code, f"The result of {route.action.name} {reason}. {advice}")
    # It took effect, and an error would invite the agent to send it again.
    return msgspec.Raw(_encode({"truncated": True, "note": f"The action succeeded, but its result {reason}."}))


def too_large(route: Route, call: Call, max_bytes: int) -> msgspec.Raw:
    return withhold(route, call, "too_large", f"is over {max_bytes:,} bytes", "Ask for less, with a filter or a limit.")


def screened(route: Route, rest: Handler) -> Handler:
    """`rest` must give JSON."""
    rules = rules_for(route.caller, route.action.name)
    sensitive, max_bytes = rules.sensitive, rules.max_result_bytes
    if not sensitive and not max_bytes:
        return rest

    async def screen(call: Call) -> msgspec.Raw:
        try:
            data: msgspec.Raw = await rest(call)
        except ReachError as error:
            if sensitive and call.sent:
                _screen_error(error, sensitive, call.envelope.params)
            raise
        if sensitive:
            try:
                hidden, found = sensitive.hide(decode_exactly(data))
            except (RecursionError, msgspec.DecodeError):
                return withhold(
                    route, call, "upstream_failed", "cannot be searched for sensitive fields", "Ask for less."
                )
            if refused := _names(each.field for each in found if each.rule == "refuse"):
                reason = f"holds {refused}, which this agent may not see"
                return withhold(route, call, "policy_violation", reason, "Ask for other fields only.")
            if found:
                call.decide("result", "masked", _names(each.field for each in found))
                data = msgspec.Raw(_encode(hidden))
        return too_large(route, call, max_bytes) if max_bytes and len(data) > max_bytes else data

    return screen


def _screen_error(error: ReachError, sensitive: SensitiveFields, params: object) -> None:
    sent = sensitive.hide(params)[1]

    def screen(text: str, advice: str = "") -> str:
        # A system's own words have no structure to mask by, so they go whole if they name a sensitive field.
        if sensitive.named_in(text):
            return f"{advice}The system's answer names a sensitive field, and is withheld."
        return scrub(text, sent)

    doubt = "The write may or may not have taken effect: do not send it again. "
    error.message = screen(error.message, doubt if error.code == "outcome_unknown" else "")
    details = sensitive.hide(error.details)[0]
    error.details = {key: screen(value) if isinstance(value, str) else value for key, value in details.items()}


def _names(fields: Iterable[str]) -> str:
    return ", ".join(sorted({field[:80] for field in fields})[:10])
