"""How each vendor says what went wrong. The first rule that matches wins: a vendor's own, then the common ones.

The order follows the evidence: structured codes, then wording within a plausible status, then the status alone.
"""

from typing import NamedTuple

from seamreach.llm.chunks import FailureKind


class Rule(NamedTuple):
    """Matches when all that it names does. Codes and wording are lower-case regular expressions."""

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
