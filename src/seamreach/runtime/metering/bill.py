"""What a model call used, and how it went, as its record and its budget need it."""

from itertools import zip_longest

from seamreach.audit import Attempt, ModelUse
from seamreach.llm.chunks import BlockDelta, Finish, ModelError, Usage
from seamreach.llm.estimate import block_tokens, estimate_tokens, text_tokens
from seamreach.llm.recovery.withheld import RecoveryProgress, Withheld
from seamreach.llm.request import ChatRequest
from seamreach.llm.routing.names import Names, leaves
from seamreach.llm.stream import Progress, Stream

_LOCAL_REFUSALS = ("auth", "invalid_request", "not_found")


def was_sent(finish: Finish) -> bool:
    if finish.reason != "error" or not finish.failed_attempts:
        return finish.attempts > 0 or finish.reason not in ("error", "abort")
    return any(a.failure.status or a.failure.kind not in _LOCAL_REFUSALS for a in finish.failed_attempts)


def add_usage(use: ModelUse, stream: Stream, finish: Finish, request: ChatRequest, names: Names) -> None:
    """The provider's own counts. A provider bills a cut answer too, so where they are missing they are estimated."""
    usage, progress = stream.usage, stream.progress.innermost
    withheld = progress.withheld if isinstance(progress, RecoveryProgress) else {}
    unreported = {number: _unreported(attempt, request, names) for number, attempt in withheld.items()}
    is_whole = (
        finish.reason not in ("error", "abort") and usage and None not in (usage.input_tokens, usage.output_tokens)
    )
    if not is_whole and was_sent(finish) and not unreported.get(progress.attempts):
        written = sum(map(block_tokens, stream.reply.message.content)) + text_tokens(stream.unfinished_arguments)
        if written or finish.failure is None or finish.failure.kind == "timeout":
            known = usage or Usage()
            usage = Usage(
                known.input_tokens or estimate_tokens(request),
                max(known.output_tokens or 0, written),
                known.cache_read_tokens,
                known.cache_write_tokens,
            )
            usage.cost_usd, use.estimated = _cost(usage, finish.model, names), True
    for more in filter(None, unreported.values()):
        usage, use.estimated = usage + more if usage else more, True
        if usage.cost_usd is None:
            usage.cost_usd = _cost(usage, finish.model, names)
    if usage:
        use.input_tokens, use.output_tokens, use.cost_usd = usage.input_tokens, usage.output_tokens, usage.cost_usd
        use.cache_read_tokens, use.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
        use.reasoning_tokens = usage.reasoning_tokens


def _unreported(attempt: Withheld, request: ChatRequest, names: Names) -> Usage | None:
    """What a cut `buffered` attempt used beyond its provider's counts, which often come only with the last event."""
    written = text_tokens("".join([chunk.delta for chunk in attempt.output if isinstance(chunk, BlockDelta)]))
    known = attempt.usage or Usage()
    more = Usage(0 if known.input_tokens else estimate_tokens(request), max(written - (known.output_tokens or 0), 0))
    if not written or not (more.input_tokens or more.output_tokens):
        return None
    more.cost_usd = _cost(more, attempt.model, names)
    return more


def attempts_of(progress: Progress, outcome: str, *, started: float, now: float) -> list[Attempt]:
    attempts = []
    spans = zip_longest(progress.moments[::2], progress.moments[1::2], progress.failed_attempts)
    for began, ended, failed in spans:
        at_ms, duration_ms = milliseconds(began - started), milliseconds((ended or now) - began)
        if failed:
            attempts.append(Attempt(failed.model, at_ms, duration_ms, failed.failure.kind, failed.failure.status))
        else:
            attempts.append(Attempt(progress.model or "", at_ms, duration_ms, outcome))
    return attempts


def milliseconds(seconds: float) -> float:
    return int(seconds * 1e6) / 1000


def _cost(usage: Usage, model: str | None, names: Names) -> float | None:
    try:
        pricing = getattr(next(leaves(names.resolve(model or ""))).answerer, "pricing", None)
    except ModelError:
        return None
    cost: float | None = pricing.cost_usd(usage) if pricing else None
    return cost
