import time
from email.utils import formatdate

import pytest

from seamreach import ModelError, to_json
from tests.llm.responses.bodies import dumps, sse
from tests.support.wire import play, seam_on, whole


def quota_id(name):
    return {"status": "RESOURCE_EXHAUSTED", "message": "You exceeded your current quota, check your billing details",
            "details": [{"violations": [{"quotaId": name}]}]}  # fmt: skip


def coded(vendor, status, kind, codes):
    return [(vendor, status, {"code": code}, kind) for code in codes.split()]


def worded(vendor, status, kind, *messages):
    return [(vendor, status, {"message": message}, kind) for message in messages]


UNAMBIGUOUS = [
    *coded("openai", 429, "quota", "insufficient_quota credit_balance_exhausted billing_hard_limit_reached"),
    *coded("openai", 429, "quota", "api_key_spend_limit_exceeded organization_usage_limit_exceeded"),
    *coded("openai", 429, "quota", "usage_limit_reached"),
    *coded("openai", 429, "rate_limit", "rate_limit_exceeded slow_down"),
    *coded("openai", 503, "overloaded", "server_is_overloaded"),
    *coded("openai", 500, "server", "server_error"),
    *coded("openai", 400, "content_filter", "invalid_prompt bio_policy misalignment_policy_violation"),
    *coded("openai", 400, "context_overflow", "context_length_exceeded"),
    *coded("azure", 400, "content_filter", "content_filter ResponsibleAIPolicyViolation"),
    *coded("anthropic", 429, "quota", "billing_error workspace_spend_limit_reached"),
    *coded("anthropic", 429, "rate_limit", "ramp_limit_exceeded"),
    *coded("anthropic", 529, "overloaded", "overloaded_error"),
    *coded("anthropic", 413, "invalid_request", "request_too_large"),
    *worded("anthropic", 400, "quota", "Your credit balance is too low", "You reached your specified API usage limits"),
    ("google", 429, quota_id("RequestsPerDayPerProject"), "quota"),
    ("google", 429, quota_id("InputTokensPerMinute"), "rate_limit"),
    ("google", 400, {"status": "FAILED_PRECONDITION", "message": "Enable billing"}, "quota"),
    ("google", 400, {"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}, "auth"),
    *coded("bedrock", 400, "quota", "ServiceQuotaExceededException"),
    ("bedrock", 429, {"type": "ThrottlingException", "message": "Too many tokens"}, "rate_limit"),
    *worded("deepseek", 402, "quota", "Insufficient Balance"),
    ("openrouter", 402, {"metadata": {"limit_source": "openrouter_in_flight_budget"}}, "rate_limit"),
    ("openrouter", 403, {"metadata": {"reasons": ["violence"], "flagged_input": "x"}}, "content_filter"),
    *coded("qwen", 400, "quota", "Arrearage"),
    *coded("qwen", 429, "rate_limit", "Throttling.RateQuota"),
    *coded("qwen", 400, "content_filter", "data_inspection_failed"),
    *worded("qwen", 429, "quota", "Free allocated quota exceeded."),
    *coded("moonshot", 429, "quota", "exceeded_current_quota_error"),
    *coded("moonshot", 429, "rate_limit", "rate_limit_reached_error"),
    *worded("groq", 413, "rate_limit", "Too large on tokens per minute: reduce the length of the messages"),
    *worded("llamacpp", 500, "context_overflow", "the request exceeds the available context size"),
    *worded(
        "vllm", 400, "context_overflow", "exceeds the context window", "Maximum context length", "prompt is too long",
        "The input token count", "number of tokens allowed", "Input is too long", "maximum prompt length",
        "reduce the length of the messages", "longer than the model's context length", "exceeded max context length",
        "Range of input length should be", "exceeded model token limit", "Prompt exceeds max length",
    ),
]  # fmt: skip
VENDORS_OWN = [
    *coded("qwen", 429, "rate_limit", "insufficient_quota"),
    *coded("zai", 429, "quota", "1113 1308 1311 1313 1321"),
    *coded("zai", 429, "rate_limit", "1302 1305"),
    *coded("zai", 400, "content_filter", "1301"),
    *coded("zai", 400, "context_overflow", "1261"),
]


@pytest.mark.parametrize("row", UNAMBIGUOUS + VENDORS_OWN, ids=lambda row: f"{row[0]}-{row[3]}")
async def test_a_vendors_error_gets_its_kind_as_a_status_or_inside_a_200(row):
    vendor, status, error, kind = row
    for settings in [{"vendor": vendor}, {}] if row in UNAMBIGUOUS else [{"vendor": vendor}]:
        for script in (whole(dumps({"error": error}), status), whole(sse({"error": error | {"status_code": status}}))):
            failure = (await play(script, **settings)).finish.failure
            assert (failure.kind, failure.status) == (kind, status)


@pytest.mark.parametrize("status, kind", [
    (400, "invalid_request"), (401, "auth"), (402, "quota"), (403, "auth"), (404, "not_found"), (408, "timeout"),
    (429, "rate_limit"), (502, "server"), (503, "overloaded"),
])  # fmt: skip
async def test_the_status_decides_where_the_body_says_nothing(status, kind):
    reply = await play(whole(b"<html>oops</html>", status, {"x-request-id": "r\xff"}))
    assert reply.finish.failure.kind == kind
    assert '"provider_request_id":"r?"' in to_json(reply.finish)


@pytest.mark.parametrize("headers, error, expected", [
    ({"retry-after-ms": "250", "retry-after": "9"}, {}, 250), ({"retry-after-ms": "0", "retry-after": "9"}, {}, 0),
    ({"Retry-After": "2.007"}, {}, 2007), ({"retry-after": "-1"}, {}, None), ({"retry-after": "inf"}, {}, None),
    ({"retry-after": "nan"}, {"details": [{"retryDelay": "0.5s"}]}, 500), ({}, {"retryDelay": "-3s"}, None),
    ({}, {"message": "Please try again in 1m2.5s."}, 62_500), ({}, {"metadata": {"retry_after_seconds": 3}}, 3000),
])  # fmt: skip
async def test_retry_hints(headers, error, expected):
    assert (await play(whole(dumps({"error": error}), 429, headers))).finish.failure.retry_after_ms == expected


async def test_a_402_that_names_a_date_to_come_back_is_a_rate_limit_on_openrouter():
    headers = {"retry-after": formatdate(time.time() + 600, usegmt=True)}
    failure = (await play(whole(b"", 402, headers), vendor="openrouter")).finish.failure
    assert (failure.kind, 500_000 < failure.retry_after_ms <= 600_000) == ("rate_limit", True)


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("own_key", [None, "sk-own-0123456789"])
@pytest.mark.parametrize("padding", [0, 990])
async def test_an_echoed_key_is_not_shown(status, own_key, padding):
    error = {"error": {"message": "x" * padding + (own_key or "sk-test-0123456789")}}
    async with seam_on(whole(dumps(error), status)) as (seam, _):
        stream = seam.stream("hi", model="p/m", api_key=own_key)
        with pytest.raises(ModelError) as caught:
            await stream.result()
    assert "sk-" not in f"{caught.value} {to_json(stream.reply.finish)}"
