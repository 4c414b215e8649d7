"""One model call under its agent's name: the grant, the budget, the stream, and on every way out the record."""

import logging
from datetime import UTC, datetime
from functools import lru_cache
from time import monotonic

from seamreach.core.store import StoreError
from seamreach.core.traces import split_trace
from seamreach.governance.access.callers import Caller
from seamreach.governance.audit import Decision, ModelUse, Record, new_request_id
from seamreach.governance.limits.quotas import Hold, Meter
from seamreach.llm.chunks import Failure, Finish, ModelError, culprit
from seamreach.llm.models import Models
from seamreach.llm.progress import Progress
from seamreach.llm.request import ChatRequest
from seamreach.llm.routing import AUTO
from seamreach.llm.stream import Batches, Stream
from seamreach.reach.controls import Controls, suspension
from seamreach.reach.policy.redaction import redaction
from seamreach.reach.resources import Resources
from seamreach.reach.stages.budget import quotas
from seamreach.runtime.metering.bill import add_usage, attempts_of, milliseconds, was_sent
from seamreach.runtime.metering.reservation import check_extra, reserve

MAX_LABEL_LENGTH = 256

_logger = logging.getLogger("seamreach.models")


class MeteredCall:
    """One model call, with its grant, budget and record.

    It is no `Stream`, since a second one around the model's own would check every delta again.
    """

    __slots__ = ("batches", "progress", "stream")

    batches: Batches
    """The answer's chunks. They end in a finish, also for a call that was refused. Their reader must close them."""

    def __init__(self) -> None:
        self.progress = Progress()
        self.stream: Stream | None = None
        """The model's own stream, once the call has been admitted."""


class ModelMeter:
    """Admits and records model calls, under one snapshot of the config. It is the outermost interceptor."""

    def __init__(self, models: Models, resources: Resources, *, keep_prompts: bool) -> None:
        self._models = models
        self._resources = resources
        self._keep_prompts = keep_prompts
        self._suspended = resources.shared(Controls).suspended
        self._budgets = lru_cache(maxsize=4096)(self._admit)

    def call(
        self,
        caller: Caller,
        request: ChatRequest,
        *,
        via: str,
        request_id: str | None = None,
        trace_id: str | None = None,
        remote: bool = False,
    ) -> MeteredCall:
        """An interceptor's or policy's exception reaches the caller. A `remote` one gets a failure instead."""
        trace_id, parent_span = split_trace(trace_id or _label(request.trace_id))
        record = Record(
            request_id=request_id or new_request_id(),
            trace_id=trace_id,
            parent_span=parent_span,
            kind="model",
            via=via,
            started_at=datetime.now(UTC),
            agent=caller.name,
            tenant=caller.tenant,
            user_stamp=_label(request.user),
            action=_label(request.model) or AUTO,
        )
        call = MeteredCall()
        call.batches = self._run(caller, request, record, call, remote)
        return call

    async def _run(
        self, caller: Caller, request: ChatRequest, record: Record, call: MeteredCall, remote: bool
    ) -> Batches:
        started, audit, progress = monotonic(), self._resources.audit, call.progress
        use = record.model = ModelUse(task=_label(request.task), session=_label(request.session))
        hold: Hold | None = None
        stream: Stream | None = None
        is_closed = False

        def close(finish: Finish | None) -> None:
            nonlocal is_closed
            if not is_closed:
                is_closed = True
                self._close(record, caller, request, stream, finish or progress.finish("abort"), hold, started)

        try:
            if audit.behind:
                await self._catch_up()
            if caller.name in self._suspended:
                raise ModelError.of("denied", suspension(caller.name))
            meter = self._budgets(caller, *self._names(caller, request))
            if request.extra:
                check_extra(request.extra)
            if meter:
                asked = request.max_tokens
                hold, request = await reserve(meter, self._models, request)
                detail = None if request.max_tokens == asked else f"max_tokens {request.max_tokens}"
                record.decisions.append(Decision("budget", "reserved", milliseconds(monotonic() - started), detail))
            stream = call.stream = self._models.stream(request)
            progress.inner, batches = stream.progress, stream.batches()
            try:
                async for batch in batches:
                    last = batch[-1]
                    if use.first_output_ms is None and (len(batch) > 2 or type(last) is not Finish):
                        use.first_output_ms = milliseconds(monotonic() - started)
                    if type(last) is Finish:
                        if last.reason == "length" and meter and request.max_tokens != asked:
                            last.notices = [*last.notices, f"a dollar budget set max_tokens to {request.max_tokens}"]
                        close(last)  # before the caller can start its next call
                    yield batch
            finally:
                await batches.aclose()
        except ModelError as error:
            record.decisions.append(Decision(error.failure.kind, "refused", milliseconds(monotonic() - started)))
            close(Finish("error", attempts=0, failure=error.failure))
            yield progress.ending("error", error.failure)
        except Exception as error:
            failure = Failure("protocol", f"{culprit(error) or 'seamreach'} raised {type(error).__name__}")
            close(progress.finish("error", failure))
            if not remote:
                raise
            _logger.exception("%s in request %s", failure.message, record.request_id)
            yield progress.ending("error", failure)
        finally:
            del call.batches  # or the two would keep each other, and the request, until a collection
            close(None)

    def _names(self, caller: Caller, request: ChatRequest) -> tuple[tuple[str, ...], bool]:
        return tuple(self._models.router.names_asked(request)), request.model in (None, AUTO)

    def _admit(self, caller: Caller, names: tuple[str, ...], by_rule: bool) -> Meter | None:
        """The budgets that cover these names. Raises `ModelError` unless the agent has a grant for them."""
        for name in () if by_rule and AUTO in caller.models else names:
            if name not in caller.models:
                granted = ", ".join(caller.models.texts[:20]) or "no model"
                raise ModelError.of(
                    "denied",
                    f'agent "{caller.name}" has no grant for the model "{_label(name)}". It may use: {granted}. '
                    f"To allow this one, an operator can add it to {caller.place}.models.",
                )
        covered = (*names, AUTO) if by_rule else names
        return self._resources.shared(quotas).meter(caller.name, caller.tenant, caller.budgets, models=covered)

    async def _catch_up(self) -> None:
        try:
            await self._resources.audit.catch_up()
        except StoreError:
            raise ModelError.of("overloaded", "the gateway cannot store its records, so it sent nothing.") from None

    def _close(
        self,
        record: Record,
        caller: Caller,
        request: ChatRequest,
        stream: Stream | None,
        finish: Finish,
        hold: Hold | None,
        started: float,
    ) -> None:
        use, failure, now = record.model, finish.failure, monotonic()
        assert isinstance(use, ModelUse)
        record.outcome = failure.kind if failure else "cancelled" if finish.reason == "abort" else "ok"
        if failure:
            record.message, record.upstream_status = failure.message, failure.status
        if stream is not None:
            use.answered_by, use.finish, use.notices = finish.model, finish.reason, finish.notices
            add_usage(use, stream, finish, request, self._models.router.names)
            record.attempts = attempts_of(stream.progress.innermost, record.outcome, started=started, now=now)
        if hold is not None and was_sent(finish):
            hold.settle(usd=0.0 if use.input_tokens is None else use.cost_usd)
        elif hold is not None:
            hold.release()
        if self._keep_prompts:
            answer = stream.reply.message.content if stream else None
            messages = [{"role": message.role, "content": message.content} for message in request.messages]
            record.params = {"system": request.system, "messages": messages, "answer": answer}
        record.duration_ms = milliseconds(now - started)
        provider = ("providers", (finish.model or "").partition("/")[0])
        self._resources.audit.add(record, redaction(caller, self._resources, provider))


def _label(text: str | None) -> str | None:
    return text and text[:MAX_LABEL_LENGTH].encode(errors="replace").decode().replace("\0", "")
