"""Reads a provider's error, in whatever shape it comes, into a `Failure`.

The first rule that matches gives its kind: a vendor's own rules, then the common ones. Their order follows the
evidence: structured codes, then wording within a plausible status, then the status alone.
"""

import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from http.client import responses
from typing import Any, NamedTuple

import msgspec

from seamreach.core import exact_json
from seamreach.core.net import retry_after_ms
from seamreach.llm.chunks import Failure, FailureKind
from seamreach.llm.providers import Target


class Rule(NamedTuple):
    """Gives its kind to an error that matches all it names. Codes and wording are lower-case regular expressions."""

    kind: FailureKind
    codes: str = ""
    wording: str = ""
    statuses: tuple[int, ...] = ()
    """An error inside a 200 that names no status passes this test, if the rule has another."""
    with_wait: bool = False
    """Only where the response says when to come back."""


_BAD_REQUEST = (400, 413, 422)
_PER_DAY = r"per.?day|daily (limit|quota)|\b[rt]pd\b"

VENDOR_RULES: dict[str, list[Rule]] = {
    "openrouter": [
        Rule("rate_limit", statuses=(402,), with_wait=True),
        Rule("content_filter", wording="flagged", statuses=(403,)),
    ],
    "qwen": [
        Rule("quota", wording="free (allocated )?(quota|tier)"),
        Rule("rate_limit", codes="insufficient_quota"),  # here it is a limit on tokens a minute
    ],
    "zai": [
        Rule("quota", codes="1113|130[89]|131[013-9]|132[01]"),
        Rule("rate_limit", codes="130[235]"),
        Rule("content_filter", codes="1301"),
        Rule("context_overflow", codes="1261"),
        Rule("not_found", codes="1211"),
    ],
    "xai": [Rule("quota", wording="credits|spending limit", statuses=(403, 429))],
}

COMMON_RULES: list[Rule] = [
    # Money and allowances, which hide behind every 4xx
    Rule("quota", codes="insufficient_(quota|balance)|credit_balance_exhausted|billing_(error|hard_limit_reached)"),
    Rule("quota", codes=".*(spend|usage)_limit_(exceeded|reached)|servicequotaexceededexception|.*perday.*"),
    Rule(
        "quota",
        codes="arrearage|allocationquota.freetieronly|exceeded_current_quota_error|billing_(disabled|not_active)",
    ),
    Rule("quota", codes="failed_precondition", wording="billing"),
    Rule("rate_limit", codes=".*perminute.*|openrouter_in_flight_budget"),
    Rule("quota", wording=_PER_DAY, statuses=(429,)),
    Rule(
        "quota",
        wording="credit balance is too low|reached your specified .{0,40}usage limits|insufficient (balance|credits?)"
        "|credits are depleted|spending cap|out of credits?|used all available credits|key limit exceeded"
        "|free (allocated )?quota|free tier .{0,40}exhausted",
        statuses=(400, 401, 403, 429),
    ),
    # Resellers report spent credit as a 403, each in words of its own.
    Rule("quota", codes=".*(quota|balance|credits?|funds)(_.*)?|.*budget_exceeded", statuses=(403,)),
    Rule(
        "quota",
        wording=r"(insufficient|not enough|no|out of|run out of|exhausted|exceeded|negative|zero|add|purchase|buy)"
        r"( \w+){0,4} (credits?|balance|funds|quota)\b|top.?up|recharge|余额不足|额度不足|额度已用尽|欠费"
        r"|(credits?|balance|funds|quota|budget|spend(ing)? limit|credit limit)( \w+){0,4} "
        r"(insufficient|exhausted|exceeded|depleted|reached|used up|spent|too low|not enough|empty|run out)",
        statuses=(403,),
    ),
    # Codes that settle it
    Rule(
        "auth", codes="authentication_error|(invalid|wrong|expired)_api_key|api_key_(invalid|expired)|unauthenticated"
    ),
    Rule("auth", codes="(unrecognizedclient|expiredtoken|invalidsignature|accessdenied)exception"),
    Rule("context_overflow", codes="context_length_exceeded|exceed_context_size_error|too_many_prompt_tokens"),
    Rule("content_filter", codes="content_filter|.*policy_?violation|bio_policy|invalid_prompt|moderation_blocked"),
    Rule("content_filter", codes="data_?inspection_?failed|flagged_input"),
    Rule("content_filter", wording="moderation", statuses=(403,)),
    Rule("not_found", codes="model_not_found|not_found(_error)?|deploymentnotfound|resourcenotfoundexception"),
    Rule("not_found", codes="invalid_model|model_decommissioned"),
    Rule("overloaded", codes="(engine_)?overloaded(_error)?|server_is_overloaded|modelnotreadyexception"),
    Rule("rate_limit", codes="rate_?limit.*|slow_down|throttlingexception|resource_exhausted|ramp_limit_exceeded"),
    Rule("rate_limit", codes=r"throttling(\..*)?|limit_requests|limit_burst_rate|too_many_requests.*"),
    # The model wrote a call that does not parse. The request was sound, and another try may succeed.
    Rule("server", codes="tool_use_failed|output_parse_failed"),
    # Wording. A limit on tokens in a period reads like an overflow, so it goes first.
    Rule("rate_limit", wording=r"per (minute|min|second|hour)\b|\b[rt]pm\b|rate.limit", statuses=_BAD_REQUEST),
    Rule("rate_limit", wording="too many requests|too many tokens.{0,20}wait", statuses=_BAD_REQUEST),
    Rule(
        "context_overflow",
        wording="exceeds? the (model's )?context (window|length|limit)|maximum context length|maximum prompt length"
        "|(prompt|input) (is )?too long|input token count|number of tokens allowed|prompt exceeds max length"
        "|reduce the length of the messages|longer than the (model's context|maximum model) length"
        "|exceeds the available context size|context (size|length|window) (has been |was )?exceeded"
        "|exceeded max context length|range of input length should be|exceeded model token limit"
        "|length of all messages is too long|exceed context limit|input tokens exceed|too many (input )?tokens",
        statuses=(*_BAD_REQUEST, 500),
    ),
    Rule("auth", wording="(invalid|incorrect) api.?key|api.?key (is )?(not valid|invalid|expired)", statuses=(400,)),
    Rule(
        "not_found",
        wording="model.{0,200}(not exist|not found)|model identifier is invalid|not a valid model"
        r"|(unknown|invalid) model\b",
        statuses=(400, 422),
    ),
    # Statuses
    Rule("auth", statuses=(401, 403)),
    Rule("quota", statuses=(402,)),
    Rule("not_found", statuses=(404, 410)),
    Rule("timeout", statuses=(408, 504, 524)),
    Rule("rate_limit", statuses=(429,)),
    Rule("overloaded", statuses=(498, 503, 529)),
    Rule("server", statuses=(409, 424, *range(500, 600))),
    Rule("invalid_request", statuses=tuple(range(400, 500))),
    Rule("protocol", statuses=tuple(range(300, 400))),
    # Broad codes, for an error inside a 200 that names no status
    Rule("auth", codes="permission_(error|denied)"),
    Rule("timeout", codes="timeout(_error)?|deadline_exceeded|modeltimeoutexception"),
    Rule("overloaded", codes="(service_?)?unavailable(_error|exception)?"),
    Rule("invalid_request", codes="invalid_.*|bad_?request.*|validationexception|request_too_large"),
    Rule("server", codes="(api|server)_error|internal.*|model(stream)?errorexception"),
    Rule("overloaded", wording="overloaded|over capacity"),
    Rule("server", wording="internal (server )?error|server had an error"),
]


MESSAGE_LENGTH = 1000
MAX_ERROR_BYTES = 64 * 1024
_CODE_KEYS = {"code", "type", "status", "reason", "error_code", "error_type", "limit_source", "quotaId", "__type"}
_CODE_KEYS |= {"status_code", "statusCode", "http_status_code"}
_MESSAGE_KEYS = ("message", "Message", "error", "detail", "msg", "raw", "error_description", "status_msg")
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "x-amzn-requestid", "x-deepseek-request-id", "apim-request-id")
_WAIT_KEYS = {"retryDelay": "", "retry_after": "s", "retry_after_seconds": "s", "retry_after_ms": "ms"}
_WAIT_IN_WORDS = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d+(?:\.\d+)? ?(?:ms|h|m|s)[a-z]* ?){1,3})")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|milli|h|m|s)")
_UNIT_MS = {"ms": 1, "milli": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
_WORDING_READ = 4000


def classify(report: object, *, status: int, headers: Mapping[str, str], vendor: str | None) -> Failure:
    """`report` is an error's body or event, parsed or as bytes. `status` is 200 for one inside a stream."""
    document = _parse(report) if isinstance(report, bytes) else report
    fields = list(_fields(document))
    codes = {str(value).lower().rpartition("#")[2][:200] for key, value in fields if key in _CODE_KEYS}
    codes.add(headers.get("x-amzn-errortype", "").partition(":")[0].lower())
    codes.update(key for key, _ in fields if key == "flagged_input")  # its presence is the evidence
    named_status = status if status >= 300 else _embedded_status(codes)
    message = _message(document, fields) or f"HTTP {status} {responses.get(status, '')}".strip()
    wording = message[:_WORDING_READ].lower()
    wait_ms = _wait_ms(headers, fields, wording)
    rules = [*VENDOR_RULES.get(vendor or "", ()), *COMMON_RULES]
    rule = next((rule for rule in rules if _matches(rule, codes, wording, named_status, wait_ms is not None)), None)
    failure = Failure(rule.kind if rule else "unknown", message, named_status, wait_ms)
    request_ids = [headers[name] for name in _REQUEST_ID_HEADERS if name in headers]
    request_ids += [str(value) for key, value in fields if key == "request_id"]
    if request_ids:  # a header's bytes need not be UTF-8
        failure.provider_request_id = request_ids[0][:200].encode(errors="replace").decode()
    if status >= 300 and (hint := headers.get("x-should-retry")) in ("true", "false"):
        failure.x_should_retry = hint == "true"
    return failure


def explained(failure: Failure, target: Target, own_key: str | None) -> Failure:
    """The failure as a caller sees it: whose it is, free of secrets, short, and with the fix where we know one."""
    message = target.provider.redactor.redact(failure.message, also=own_key)
    message = " ".join(message[:MESSAGE_LENGTH].split())
    setting = f"providers.{target.provider.name}"
    fix = ""
    if failure.kind == "auth" and failure.status:
        source = "the request" if own_key else target.provider.credentials.source
        fix = f"Check the key from {source}." if source else f"Give {setting}.api_key."
    elif failure.kind == "not_found":
        fix = f"Check the model's name, and {setting}.base_url."
    elif failure.kind == "protocol":
        fix = f"Check {setting}.base_url and its protocol."
    message = f"{message.removesuffix('.')}. {fix}" if fix else message
    return msgspec.structs.replace(failure, message=f"{target.name}: {message}")


def error_fields(report: object, target: Target, own_key: str | None) -> dict[str, Any] | None:
    """The object that describes a provider's error, free of secrets. None if there is none, or it is very long."""
    from seamreach.governance.audit import redact_json

    document = _parse(report) if isinstance(report, bytes) else report
    error = document.get("error", document) if isinstance(document, dict) else None
    if not isinstance(error, dict) or len(text := exact_json.encode(error)) > MAX_ERROR_BYTES:
        return None
    fields: dict[str, Any] = exact_json.decode(
        redact_json(text.decode(), partial(target.provider.redactor.redact, also=own_key))
    )
    return fields


def _matches(rule: Rule, codes: set[str], wording: str, status: int | None, has_wait: bool) -> bool:
    if rule.statuses and status not in rule.statuses and (status or not (rule.codes or rule.wording)):
        return False
    if rule.codes and not any(re.fullmatch(rule.codes, code) for code in codes):
        return False
    return (has_wait or not rule.with_wait) and (not rule.wording or re.search(rule.wording, wording) is not None)


def _parse(body: bytes) -> object:
    text = body.decode("utf-8-sig", errors="replace").strip()
    framed = re.search(r"^data: ?(.*)", text, re.MULTILINE)
    for candidate in (text, framed[1]) if framed else (text,):
        try:
            return msgspec.json.decode(candidate)
        except (msgspec.DecodeError, RecursionError):
            continue
    return None if text.startswith("<") else text  # a web page says no more than its status


def _fields(node: object, depth: int = 0) -> Iterator[tuple[str, str | int | float]]:
    """Every plain value with its key, outermost first."""
    if depth > 8:
        return
    if isinstance(node, dict):
        yield from ((key, value) for key, value in node.items() if isinstance(value, str | int | float))
        if isinstance(place := node.get("loc"), list):  # only here does a validation error name its field
            yield "loc", ".".join(map(str, place[:10]))
        # Validation errors quote the request, whose own fields are no evidence.
        node = [value for key, value in node.items() if key not in ("input", "ctx")]
    if isinstance(node, list):
        for child in node[:100]:
            yield from _fields(child, depth + 1)


def _embedded_status(codes: set[str]) -> int | None:
    return min((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), default=None)


def _message(document: object, fields: list[tuple[str, str | int | float]]) -> str:
    if isinstance(document, str):
        return document
    texts = [value.strip() for key, value in fields if key in _MESSAGE_KEYS and isinstance(value, str)]
    message = ": ".join(list(dict.fromkeys(filter(None, texts)))[:2])
    places = [str(value) for key, value in fields if key == "loc"]
    return f"{message} ({', '.join(places[:10])})" if places else message


def _wait_ms(headers: Mapping[str, str], fields: list[tuple[str, str | int | float]], wording: str) -> int | None:
    if (from_headers := retry_after_ms(headers)) is not None:
        return from_headers
    in_words = _WAIT_IN_WORDS.search(wording)
    in_fields = (f"{value}{_WAIT_KEYS[key]}" for key, value in fields if key in _WAIT_KEYS)
    text = next(in_fields, in_words[1] if in_words else "")
    parts = [] if text.startswith("-") else _DURATION.findall(text[:100])
    return math.ceil(round(sum(float(number) * _UNIT_MS[unit] for number, unit in parts), 3)) if parts else None
