"""One call of any model operation, as governance sees it: what it may cost beforehand, and what it used."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import zip_longest
from time import monotonic
from typing import Generic

from seamreach.core.traces import split_trace
from seamreach.governance.audit import AttemptRecord, ModelUse, Record, new_request_id
from seamreach.governance.calls import GovernedCall, RefusalCode, milliseconds
from seamreach.llm.chunks import Failure, FailureKind, Finish, ModelError, Usage
from seamreach.llm.dialect import TokenPrice
from seamreach.llm.models import Models
from seamreach.llm.names import leaves
from seamreach.llm.operation import Candidate, Operation, OutputT, RequestT
from seamreach.llm.progress import Progress
from seamreach.llm.providers import Target
from seamreach.llm.routing import AUTO
from seamreach.runtime.metering.stored import Reference, pin_for
from seamreach.runtime.stored import OwnedIds

MAX_LABEL_LENGTH = 256
DEFAULT_OUTPUT_TOKENS = 8192
LEAST_OUTPUT_TOKENS = 64
INPUT_MARGIN = 1.25
"""The estimate is for prose; code and numbers take more tokens."""

_LOCAL_REFUSALS = ("auth", "invalid_request", "not_found")
_FAILURE_KINDS: dict[RefusalCode, FailureKind] = {
    "denied": "denied",
    "budget_exhausted": "budget",
    "rate_limited": "rate_limit",
    "overloaded": "overloaded",
    "deadline_exceeded": "timeout",
}


class ModelCall(GovernedCall, Generic[RequestT, OutputT]):
    """One call of a model operation, with its record.

    It serves any operation as it is. One that has interceptors, or output that can be cut short, extends it.
    """

    __slots__ = (
        "_cap",
        "_input_usd",
        "_token_usd",
        "is_started",
        "models",
        "operation",
        "owned",
        "progress",
        "references",
        "request",
        "use",
    )

    def __init__(
        self,
        models: Models,
        operation: Operation[RequestT, OutputT],
        request: RequestT,
        *,
        via: str,
        request_id: str | None = None,
        trace_id: str | None = None,
        user: str | None = None,
    ) -> None:
        self.models = models
        self.operation = operation
        self.request = request
        self.progress = Progress()
        self.is_started = False
        self.references: Sequence[Reference] = ()
        """The ids of stored things that the request names."""
        self.owned: OwnedIds | None = None
        """The caller's stored things, once the stages know the caller."""
        self.use = ModelUse(task=label(request.task))
        self._cap: int | None = None
        """The output limit that a dollar budget has set, where the caller set none."""
        trace_id, parent_span = split_trace(trace_id)
        record = Record(
            request_id=request_id or new_request_id(),
            trace_id=trace_id,
            parent_span=parent_span,
            kind="model",
            via=via,
            started_at=datetime.now(UTC),
            user_stamp=label(user),
            action=label(request.model) or AUTO,
            model=self.use,
        )
        super().__init__(record, user=user)

    def refusal(
        self,
        code: RefusalCode,
        message: str,
        *,
        retry_after_ms: int | None = None,
        details: Mapping[str, object] | None = None,
    ) -> ModelError:
        return ModelError(Failure(_FAILURE_KINDS[code], message, retry_after_ms=retry_after_ms))

    async def estimate_usd(self) -> float:
        """The input and the longest output, at the highest prices of the models that may answer."""
        operation, candidates = self.operation, await self.models.router.route(self.operation, self.request)
        first = candidates[0]
        tokens = operation.estimate(first.request)
        input_tokens = int((tokens.input_tokens or 0) * INPUT_MARGIN)
        prices = [await _price(candidate, input_tokens) for candidate in candidates]
        for name in self.other_models():
            leaf = next(leaves(self.models.router.names.resolve(name)))
            prices.append(await _price(Candidate(leaf.name, self.request, leaf.answerer), input_tokens))
        self._input_usd = input_tokens * max(max(price.input, price.cache_write or 0) for price in prices) / 1e6
        self._token_usd = max(price.output for price in prices) / 1e6
        cap = await _default_cap(first, input_tokens) if tokens.output_tokens is None else tokens.output_tokens
        if tokens.output_tokens and first.request is not self.request:  # The limit may be an alias's default.
            tokens = operation.estimate(self.request)
        if self._token_usd and tokens.output_tokens is None:
            return self._limit_output(cap)
        return self._input_usd + self.reserved_outputs(cap) * self._token_usd

    def lower_estimate(self, remaining_usd: float) -> float | None:
        """An output limit that the caller never asked for must not keep it from the last of its budget."""
        if self._cap is None:
            return None
        affordable = int((remaining_usd - self._input_usd) / self._token_usd) - 1
        cap = min(self._cap, affordable * self._cap // self.reserved_outputs(self._cap))
        return self._limit_output(cap) if cap >= LEAST_OUTPUT_TOKENS else None

    def start(self) -> AsyncGenerator[list[OutputT | Usage | Finish], None]:
        """Sends the call, once the stages have admitted it."""
        if self._cap is not None:
            self.request = self.operation.with_output_limit(self.request, self._cap)
        batches, self.is_started = self.send(), True
        return batches

    def end(self, finish: Finish, *, keep_prompt: bool) -> None:
        """Completes the record, and works out what the call has cost."""
        record, use, failure = self.record, self.use, finish.failure
        record.outcome = failure.kind if failure else "cancelled" if finish.reason == "abort" else "ok"
        if failure:
            record.message, record.upstream_status = failure.message, failure.status
        self.sent = _was_sent(finish)
        if self.is_started:
            if finish.reason == "length" and self._cap is not None:
                finish.notices = [*finish.notices, f"a dollar budget set max_tokens to {self._cap}"]
            use.answered_by, use.finish, use.notices = finish.model, finish.reason, finish.notices
            self._add_usage(finish)
            record.attempts = list(self._attempts())
        self.cost_usd = use.cost_usd if use.is_counted else 0.0
        if keep_prompt and self.is_recorded:
            record.params = self.prompt_and_answer()

    def check_fields(self) -> None:
        """Raises `ModelError` if a field of the request would choose another model, or lift the output limit."""

    async def pin(self, owned: OwnedIds) -> None:
        """Ties the request to the deployment that stores its `references`, or raises `ModelError`."""
        self.request.pin = await pin_for(self.references, owned, self.models.router.targets_asked(self.request))

    def other_models(self) -> list[str]:
        """The models that the request's own fields make a provider run, each as `provider/model`."""
        return []

    def reserved_outputs(self, limit: int) -> int:
        """The most output tokens that the call can be billed for, under this limit on one answer."""
        return limit

    def send(self) -> AsyncGenerator[list[OutputT | Usage | Finish], None]:
        return self.models.router.run(self.operation, self.request, self.progress)

    def reported_usage(self) -> Usage | None:
        """What the providers have reported. Counts that came without a cost get that of the model's price."""
        usage = self.progress.usage
        return self._priced(usage, self.progress.model) if usage and usage.cost_usd is None else usage

    def output_tokens(self, withheld: Sequence[object] | None = None) -> int:
        """An estimate of the output that the caller has got, or else of an attempt's `withheld` output."""
        return 0

    def prompt_and_answer(self) -> object:
        """What the record keeps of the call, under `retention.prompts`."""
        return None

    def _limit_output(self, cap: int) -> float:
        self._cap, self.estimate_note = cap, f"max_tokens {cap}"
        return self._input_usd + self.reserved_outputs(cap) * self._token_usd

    def _add_usage(self, finish: Finish) -> None:
        """A provider bills a cut answer too, so where its own counts are missing they are estimated."""
        use, usage, progress = self.use, self.reported_usage(), self.progress.innermost
        is_cut = finish.reason in ("error", "abort") or progress.is_cut or progress.open_answer is not None
        is_whole = not is_cut and usage is not None and None not in (usage.input_tokens, usage.output_tokens)
        if not is_whole or progress.attempts > 1:
            for more in self._unreported(finish, is_whole=is_whole):
                usage, use.estimated = usage + more if usage else more, True
                if usage.cost_usd is None:
                    usage = self._priced(usage, finish.model)
        if usage:
            use.input_tokens, use.output_tokens, use.cost_usd = usage.input_tokens, usage.output_tokens, usage.cost_usd
            use.cache_read_tokens, use.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
            use.reasoning_tokens = usage.reasoning_tokens

    def _unreported(self, finish: Finish, *, is_whole: bool) -> Iterator[Usage]:
        """What the reported usage leaves out. A provider's counts often come only with its last event."""
        progress = self.progress.innermost

        def beyond(known: Usage | None, written: int, model: str | None) -> Usage:
            known = known or Usage()
            read = 0 if known.input_tokens else self.operation.estimate(self.request).input_tokens
            return self._priced(Usage(read, max(written - (known.output_tokens or 0), 0)), model)

        early = progress.open_answer.usage() if progress.open_answer else None
        is_last_counted = False
        for number, attempt in progress.withheld.items():
            if written := self.output_tokens(attempt.output):
                is_last_counted = number == progress.attempts
                more = beyond(attempt.usage or (early if is_last_counted else None), written, attempt.model)
                if more.input_tokens or more.output_tokens:
                    yield more
        if not is_whole and self.sent and not is_last_counted:
            written = self.output_tokens()
            if written or finish.failure is None or finish.failure.kind == "timeout":
                yield beyond(early or self.reported_usage(), written, finish.model)

    def _priced(self, usage: Usage, model: str | None) -> Usage:
        with suppress(ModelError):
            if isinstance(target := next(leaves(self.models.router.names.resolve(model or ""))).answerer, Target):
                usage.cost_usd = target.pricing.cost_usd(usage)
        return usage

    def _attempts(self) -> Iterator[AttemptRecord]:
        progress = self.progress.innermost
        for began, ended, failed in zip_longest(
            progress.moments[::2], progress.moments[1::2], progress.failed_attempts
        ):
            at_ms, duration_ms = milliseconds(began - self.started), milliseconds((ended or monotonic()) - began)
            if failed:
                yield AttemptRecord(failed.model, at_ms, duration_ms, failed.failure.kind, failed.failure.status)
            else:
                yield AttemptRecord(progress.model or "", at_ms, duration_ms, self.record.outcome)


def label(text: str | None) -> str | None:
    """A caller's text, made short and storable enough for a record."""
    return text and text[:MAX_LABEL_LENGTH].encode(errors="replace").decode().replace("\0", "")


def _was_sent(finish: Finish) -> bool:
    if finish.reason != "error" or len(finish.failed_attempts) != finish.attempts:
        return finish.attempts > 0 or finish.reason not in ("error", "abort")
    return any(each.failure.status or each.failure.kind not in _LOCAL_REFUSALS for each in finish.failed_attempts)


async def _default_cap(candidate: Candidate[RequestT], input_tokens: int) -> int:
    """Providers refuse a cap that, with the prompt, is more than the window."""
    window = await candidate.context_window()
    room = window - input_tokens if window else DEFAULT_OUTPUT_TOKENS
    # With no room by our padded estimate the prompt may still fit, and the provider is the judge of that.
    return min(DEFAULT_OUTPUT_TOKENS, max(room, LEAST_OUTPUT_TOKENS))


async def _price(candidate: Candidate[RequestT], input_tokens: int) -> TokenPrice:
    if target := candidate.target:
        await target.pricing.load()
        if price := target.pricing.price(input_tokens):
            return price
    model = candidate.name.partition("/")[2]
    raise ModelError.of(
        "budget",
        f"{candidate.name} has no known price, so it cannot be counted against a dollar budget. An operator can set "
        f'providers.{candidate.provider}.models: {{"{model}": {{price: {{input: 1.0, output: 2.0}}}}}}, '
        "in dollars for a million tokens.",
    )
