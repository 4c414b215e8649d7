"""What a model call used, and how it went, as its record and its budget need it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest

from seamreach.governance.audit import Attempt, ModelUse
from seamreach.llm.chunks import BlockDelta, Finish, ModelError, Usage
from seamreach.llm.names import Names, leaves
from seamreach.llm.progress import Progress
from seamreach.llm.providers import Target
from seamreach.llm.request import ChatRequest, block_tokens, estimate_tokens, text_tokens
from seamreach.llm.stream import Stream

_LOCAL_REFUSALS = ("auth", "invalid_request", "not_found")


def was_sent(finish: Finish) -> bool:
    if finish.reason != "error" or len(finish.failed_attempts) != finish.attempts:
        return finish.attempts > 0 or finish.reason not in ("error", "abort")
    return any(a.failure.status or a.failure.kind not in _LOCAL_REFUSALS for a in finish.failed_attempts)


def add_usage(use: ModelUse, stream: Stream, finish: Finish, request: ChatRequest, names: Names) -> None:
    """The provider's own counts. A provider bills a cut answer too, so where they are missing they are estimated."""
    usage, progress = stream.usage, stream.progress.innermost
    is_cut = finish.reason in ("error", "abort") or progress.is_cut or progress.open_answer is not None
    is_whole = not is_cut and usage is not None and None not in (usage.input_tokens, usage.output_tokens)
    if not is_whole or progress.attempts > 1:
        for more in _unreported(stream, finish, request, names, is_whole=is_whole):
            usage, use.estimated = usage + more if usage else more, True
            if usage.cost_usd is None:
                usage = _priced(usage, finish.model, names)
    if usage:
        use.input_tokens, use.output_tokens, use.cost_usd = usage.input_tokens, usage.output_tokens, usage.cost_usd
        use.cache_read_tokens, use.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
        use.reasoning_tokens = usage.reasoning_tokens


def _unreported(
    stream: Stream, finish: Finish, request: ChatRequest, names: Names, *, is_whole: bool
) -> Iterator[Usage]:
    """What the stream's usage leaves out. A provider's counts often come only with its last event."""
    progress = stream.progress.innermost

    def beyond(known: Usage | None, written: int, model: str | None) -> Usage:
        known = known or Usage()
        read = 0 if known.input_tokens else estimate_tokens(request)
        return _priced(Usage(read, max(written - (known.output_tokens or 0), 0)), model, names)

    early = progress.open_answer.usage() if progress.open_answer else None
    is_last_counted = False
    for number, attempt in progress.withheld.items():
        if written := text_tokens("".join([chunk.delta for chunk in attempt.output if isinstance(chunk, BlockDelta)])):
            is_last_counted = number == progress.attempts
            more = beyond(attempt.usage or (early if is_last_counted else None), written, attempt.model)
            if more.input_tokens or more.output_tokens:
                yield more
    if not is_whole and was_sent(finish) and not is_last_counted:
        written = sum(map(block_tokens, stream.reply.message.content)) + text_tokens(stream.unfinished_arguments)
        if written or finish.failure is None or finish.failure.kind == "timeout":
            yield beyond(early or stream.usage, written, finish.model)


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


def _priced(usage: Usage, model: str | None, names: Names) -> Usage:
    with suppress(ModelError):
        if isinstance(target := next(leaves(names.resolve(model or ""))).answerer, Target):
            usage.cost_usd = target.pricing.cost_usd(usage)
    return usage
