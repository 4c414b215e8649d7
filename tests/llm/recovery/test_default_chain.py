import asyncio
import time
from typing import get_args

import pytest

from seamreach import DEFAULT_POLICIES, FallBack, GiveUp, Message, Retry, Seam, SeamreachError, Text, Thinking
from seamreach.llm.chunks import FailureKind
from tests.support.clock import on_fake_clock
from tests.support.models import FakeModel, failing

# For each kind: attempts on a model that stands alone, and then on a primary and on its fallback.
CHAIN = {
    **dict.fromkeys(["network", "timeout", "server", "overloaded"], (4, 3, 1)),
    "rate_limit": (4, 2, 1),
    **dict.fromkeys(["auth", "quota", "context_overflow"], (1, 1, 1)),
    **dict.fromkeys(["invalid_request", "not_found", "protocol", "unknown", "denied", "budget"], (1, 1, 1)),
    "content_filter": (1, 1, 0),
}


def seam_of(*models, policies=None, names="abc", **recovery):
    own = dict(zip(names, models, strict=False))
    config = {"models": {"route": list(own)}, "router": {"default": "route"}, "recovery": recovery}
    return Seam(config, models=own, policies=policies)


async def reply_of(seam, request="hi", **fields):
    stream = seam.stream(request, **fields)
    async for _ in stream:
        pass
    return stream.reply


@pytest.mark.parametrize("kind", get_args(FailureKind))
@on_fake_clock
async def test_what_the_default_chain_does(kind):
    alone, primary, fallback = FakeModel(failing(kind)), FakeModel(failing(kind)), FakeModel("fine")
    finish = (await reply_of(seam_of(alone))).finish
    assert (finish.failure.kind, finish.attempts, len(finish.failed_attempts)) == (kind, *[CHAIN[kind][0]] * 2)
    reply = await reply_of(seam_of(primary, fallback))
    assert (len(alone.requests), len(primary.requests), len(fallback.requests)) == CHAIN[kind]
    assert (reply.text, reply.finish.model) == (("fine", "b") if fallback.requests else ("", "a"))


@on_fake_clock
async def test_fallbacks_share_the_one_budget_of_attempts():
    models = [FakeModel(failing("server")) for _ in "abc"]
    assert (await reply_of(seam_of(*models))).finish.attempts == 4
    assert [len(model.requests) for model in models] == [2, 1, 1]


@on_fake_clock
async def test_backoff_doubles_from_its_base_with_jitter():
    usual, quick = FakeModel(failing("server")), FakeModel(failing("server"))
    await reply_of(seam_of(usual))
    await reply_of(seam_of(quick, backoff_ms=10))
    assert usual.waits == pytest.approx([0.5, 1, 2], rel=0.21)
    assert usual.waits != pytest.approx([0.5, 1, 2], rel=0.001)
    assert quick.waits == pytest.approx([0.01, 0.02, 0.04], rel=0.21)


@on_fake_clock
async def test_a_rate_limit_is_waited_out_as_asked_unless_that_is_too_long():
    limited = FakeModel(failing("rate_limit", retry_after_ms=17_000), "fine")
    assert (await reply_of(seam_of(limited))).text == "fine"
    assert limited.waits == pytest.approx([17], abs=0.01)

    started, limited = time.monotonic(), FakeModel(failing("rate_limit", retry_after_ms=17_000))
    seam = seam_of(limited, FakeModel("other"))
    assert [(await reply_of(seam)).text for _ in range(3)] == ["other"] * 3
    assert (len(limited.requests), time.monotonic() - started < 1) == (1, True)

    hopeless = await reply_of(seam_of(FakeModel(failing("rate_limit", retry_after_ms=900_000))))
    assert (hopeless.finish.attempts, hopeless.finish.failure.retry_after_ms) == (1, 900_000)


@on_fake_clock
async def test_a_refused_credential_is_not_tried_on_its_other_models():
    sibling = FakeModel("sibling")
    seam = seam_of(FakeModel(failing("quota")), sibling, FakeModel("elsewhere"), names=["p/a", "p/b", "q/a"])
    assert ((await reply_of(seam)).text, sibling.requests) == ("elsewhere", [])


@pytest.mark.parametrize("kind", ["auth", "quota"])
@on_fake_clock
async def test_a_refused_credential_rests_for_a_minute(kind):
    seam = seam_of(FakeModel(failing(kind), "back"), FakeModel("other"))
    texts = []
    for _ in range(3):
        texts.append((await reply_of(seam)).text)
        await asyncio.sleep(40)
    assert texts == ["other", "other", "back"]


@on_fake_clock
async def test_an_overflow_goes_only_to_a_larger_window():
    full = FakeModel(failing("context_overflow"), context_tokens=8000)
    seam = seam_of(full, FakeModel("small", context_tokens=4000), FakeModel("large", context_tokens=9000))
    assert (await reply_of(seam)).text == "large"


@on_fake_clock
async def test_refused_signatures_are_dropped_once():
    refusal = failing("invalid_request", message="Invalid `signature` in `thinking` block")
    model = FakeModel(refusal)
    history = [Message.user("hi"), Message("assistant", [Thinking("hm"), Text("So")], {"signature": "s"})]
    await reply_of(seam_of(model), history)
    assert [request.messages[1].replay_state is None for request in model.requests] == [False, True]


@on_fake_clock
async def test_the_providers_own_word_on_retrying_wins():
    assert (await reply_of(seam_of(FakeModel(failing("server", x_should_retry=False), "fine")))).finish.attempts == 1
    assert (await reply_of(seam_of(FakeModel(failing("unknown", x_should_retry=True), "fine")))).text == "fine"


@on_fake_clock
async def test_output_is_never_repeated_and_buffering_recovers_from_mid_stream():
    turns = failing("network", after="Once upon"), "Once upon a time"
    primary, fallback = FakeModel(*turns), FakeModel("other")
    live = await reply_of(seam_of(primary, fallback))
    assert (live.text, live.finish.failure.kind, live.finish.attempts) == ("Once upon", "network", 1)
    assert (len(primary.requests), fallback.requests) == (1, [])
    buffered = await reply_of(seam_of(FakeModel(*turns)), buffered=True)
    assert (buffered.text, buffered.finish.attempts) == ("Once upon a time", 2)
    assert (buffered.usage.input_tokens, buffered.usage.cost_usd) == (20, 1.0)


@on_fake_clock
async def test_one_deadline_covers_attempts_and_waits():
    started, model = time.monotonic(), FakeModel(failing("server"), 3600)
    finish = (await reply_of(seam_of(model, FakeModel("too late"), deadline_ms=5000))).finish
    assert (finish.failure.kind, finish.attempts, model.open) == ("timeout", 2, 0)
    assert time.monotonic() - started == pytest.approx(5, abs=0.05)
    assert (await reply_of(seam_of(FakeModel(failing("server"), "fine")), deadline_ms=100)).finish.attempts == 1


@on_fake_clock
async def test_a_fallbacks_complaint_does_not_hide_the_first_failure():
    reply = await reply_of(seam_of(FakeModel(failing("quota")), FakeModel(failing("invalid_request"))))
    assert "a scripted invalid_request" in reply.finish.failure.message
    assert "a scripted quota" in reply.finish.failure.message


@on_fake_clock
async def test_a_target_that_is_down_is_skipped_until_it_is_back():
    primary = FakeModel(failing("server"))
    seam = seam_of(primary, FakeModel("other"), backoff_ms=0)
    replies = [await reply_of(seam) for _ in range(100)]
    assert {reply.text for reply in replies} == {"other"}
    assert (len(primary.requests), replies[-1].finish.attempts) == (3 * 3 + 2, 1)
    assert "a was skipped" in replies[-1].finish.notices[0]
    primary.turns = ["back"]
    await asyncio.sleep(2)
    assert [(await reply_of(seam)).text for _ in range(2)] == ["back", "back"]


@on_fake_clock
async def test_a_lone_target_that_is_down_still_gets_one_attempt():
    seam = seam_of(FakeModel(failing("server")), backoff_ms=0)
    assert [(await reply_of(seam)).finish.attempts for _ in range(7)] == [4] * 3 + [1] * 4


@on_fake_clock
async def test_policies_can_be_added_and_reordered_but_never_exceed_the_attempts():
    async def shorten(situation):
        if situation.failure.kind == "context_overflow":
            return Retry(request=situation.request.replace(system="short"), notice="shortened")
        return None

    model = FakeModel(failing("context_overflow"), "fine")
    reply = await reply_of(seam_of(model, policies=[shorten, *DEFAULT_POLICIES]))
    assert (reply.text, reply.finish.notices, model.requests[1].system) == ("fine", ["shortened"], "short")

    for decision, attempts in ((Retry(), 4), (GiveUp(), 1), (FallBack(), 2), (None, 1)):
        seam = seam_of(*[FakeModel(failing("auth"))] * 2, policies=[lambda situation, decision=decision: decision])
        assert (await reply_of(seam)).finish.attempts == attempts

    seam = seam_of(FakeModel(failing("server")), FakeModel("other"))
    eager = Seam(
        {"models": {"r": ["a", "b"]}, "recovery": {"policies": ["fall_back", "back_off"]}},
        models={"a": FakeModel(failing("server")), "b": FakeModel("other")},
    )
    assert ((await reply_of(seam)).finish.attempts, (await reply_of(eager, model="r")).finish.attempts) == (4, 2)


@pytest.mark.parametrize(
    ("policy", "words"),
    [(lambda _: Retry, r"Return Retry\(\)"), (lambda at: Retry(request=at.request.replace(model="b")), "same model")],
)
async def test_a_decision_that_cannot_be_carried_out_is_named(policy, words):
    with pytest.raises(SeamreachError, match=words):
        await seam_of(FakeModel(failing("server")), FakeModel("fine"), policies=[policy]).complete("hi")


@pytest.mark.parametrize("fields", [{}, {"api_key": "a-callers-own-key"}])
@on_fake_clock
async def test_many_calls_to_a_dead_model_share_one_retry_budget(fields):
    model = FakeModel(failing("overloaded"))
    seam = seam_of(model)
    replies = await asyncio.gather(*(reply_of(seam, **fields) for _ in range(200)))
    assert len(model.requests) <= 225
    assert ["a was not retried: its retry budget is spent"] in [reply.finish.notices for reply in replies]


@on_fake_clock
async def test_a_spent_retry_budget_still_allows_fallbacks_and_waits_that_were_asked_for():
    for models in (
        [FakeModel(failing("server")), FakeModel("fine")],
        [FakeModel(*[failing("rate_limit", retry_after_ms=1000)] * 100, "fine")],
    ):
        seam = seam_of(*models)
        assert {reply.text for reply in await asyncio.gather(*(reply_of(seam) for _ in range(100)))} == {"fine"}
