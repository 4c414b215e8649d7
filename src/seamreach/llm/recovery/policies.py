"""Recovery policies. Each sees a failure and the attempts so far, and decides, or passes to the next with None."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from seamreach.governance.limits.backoff import backoff_s
from seamreach.llm.chunks import FailedAttempt, Failure
from seamreach.llm.messages import Message
from seamreach.llm.option import Option
from seamreach.llm.request import ChatRequest
from seamreach.llm.settings import RecoverySettings


@dataclass(frozen=True, kw_only=True)
class Situation:
    failure: Failure
    option: Option
    """The one that failed."""
    attempts: Sequence[FailedAttempt]
    """All so far, this one last."""
    fallbacks: Sequence[Option]
    attempts_left: int
    remaining_s: float
    settings: RecoverySettings

    @property
    def request(self) -> ChatRequest:
        return self.option.request

    @property
    def failures_here(self) -> list[Failure]:
        return [attempt.failure for attempt in self.attempts if attempt.model == self.option.name]


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Asks the same model again. Where the attempts or the deadline leave no room for that, it falls back."""

    after_s: float = 0.0
    request: ChatRequest | None = None
    """A changed request to send in place of the last."""
    notice: str | None = None


@dataclass(frozen=True, kw_only=True)
class FallBack:
    to: Sequence[Option] | None = None
    """The fallbacks that are still worth trying, in order. By default, all of them."""


@dataclass(frozen=True)
class GiveUp:
    pass


Decision = Retry | FallBack | GiveUp
Policy = Callable[[Situation], Decision | Awaitable[Decision | None] | None]

TRANSIENT = frozenset({"network", "timeout", "server", "overloaded"})
# Fields that clients send as a matter of course, and without which a request still asks the same.
_DISPENSABLE = frozenset({
    "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty", "parallel_tool_calls", "verbosity", "store",
    "metadata", "client_metadata", "safety_identifier", "service_tier", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention", "context_management",
})  # fmt: skip
_NOT_TAKEN = re.compile("unsupported|not support|unknown|unrecognized|not permitted|not allowed|deprecated")


def respect_filter(situation: Situation) -> Decision | None:
    """Asking again, here or elsewhere, would be looking for a way round the filter."""
    return GiveUp() if situation.failure.kind == "content_filter" else None


def leave_credential(situation: Situation) -> Decision | None:
    if situation.failure.kind not in ("auth", "quota"):
        return None
    return FallBack(to=[option for option in situation.fallbacks if option.provider != situation.option.provider])


async def find_larger_window(situation: Situation) -> Decision | None:
    """With none left, the caller gets the overflow, and an `Agent` compacts."""
    if situation.failure.kind != "context_overflow":
        return None
    too_small = await situation.option.context_window() or 0
    windows = [(option, await option.context_window()) for option in situation.fallbacks]
    return FallBack(to=[option for option, window in windows if window is None or window > too_small])


def drop_refused_reasoning(situation: Situation) -> Decision | None:
    """A provider may refuse even its own signatures, after a change of account, say."""
    failure, request = situation.failure, situation.request
    words = ("signature", "encrypted", "bound to a different conversation")
    if failure.kind != "invalid_request" or not any(word in failure.message.lower() for word in words):
        return None
    if not any(message.replay_state for message in request.messages):
        return None
    bare = [Message(message.role, message.content) for message in request.messages]
    return Retry(request=request.replace(messages=bare), notice="the provider refused the earlier reasoning")


def drop_refused_fields(situation: Situation) -> Decision | None:
    """A field that suits one provider of a protocol may be unknown to the next."""
    failure, request = situation.failure, situation.request
    message = failure.message.lower()
    if failure.kind != "invalid_request" or not _NOT_TAKEN.search(message) or situation.option.target is None:
        return None
    scopes = request.extra or {}
    sent = {name for fields in scopes.values() for name in fields}
    if not (refused := sent & _DISPENSABLE & set(re.findall(r"\w+", message))):
        return None
    extra = {scope: {name: fields[name] for name in fields if name not in refused} for scope, fields in scopes.items()}
    notice = f"the provider refused these fields, so they were dropped: {', '.join(sorted(refused))}"
    return Retry(request=request.replace(extra=extra), notice=notice)


def obey_retry_header(situation: Situation) -> Decision | None:
    said = situation.failure.x_should_retry
    return _after_a_pause(situation) if said is True else FallBack() if said is False else None


def wait_for_rate_limit(situation: Situation) -> Decision | None:
    if situation.failure.kind != "rate_limit":
        return None
    repeats = sum(failure.kind == "rate_limit" for failure in situation.failures_here) > 1
    return FallBack() if repeats and situation.fallbacks else _after_a_pause(situation)


def back_off(situation: Situation) -> Decision | None:
    return _after_a_pause(situation) if situation.failure.kind in TRANSIENT else None


def fall_back(situation: Situation) -> Decision | None:
    """Another provider may take what this one refuses."""
    return FallBack()


DEFAULT_POLICIES: tuple[Policy, ...] = (
    respect_filter,
    leave_credential,
    find_larger_window,
    drop_refused_reasoning,
    drop_refused_fields,
    obey_retry_header,
    wait_for_rate_limit,
    back_off,
    fall_back,
)


def _after_a_pause(situation: Situation) -> Decision:
    settings, asked_ms = situation.settings, situation.failure.retry_after_ms
    if asked_ms and asked_ms > (settings.fallback_wait_ms if situation.fallbacks else settings.max_wait_ms):
        return FallBack()
    if asked_ms:
        return Retry(after_s=asked_ms / 1000)
    failures = len(situation.failures_here)
    return Retry(after_s=backoff_s(failures, base_s=settings.backoff_ms / 1000, cap_s=settings.max_wait_ms / 1000))
