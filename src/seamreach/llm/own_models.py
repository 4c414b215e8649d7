"""One attempt on a program's own `ChatModel`, with the care that a built-in provider gets.

The model is given a repaired history that holds no other model's reasoning. Its answer is checked, held to the
deadline and made safe to store, and its replay state is marked as its own.
"""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import aclosing
from decimal import Decimal
from itertools import takewhile
from time import monotonic
from typing import Any, cast, get_args

import msgspec
from msgspec.structs import astuple, replace

from seamreach.core.secrets import Redactor
from seamreach.llm.chunks import (
    Batch,
    BlockDelta,
    BlockEnd,
    Failure,
    FailureKind,
    Finish,
    ModelError,
    StreamChunk,
    Usage,
)
from seamreach.llm.dialect import Dialect
from seamreach.llm.fitting import fit_untranslated
from seamreach.llm.fitting.history import repair_history
from seamreach.llm.messages import UNKNOWN_ISSUER, Message, Opaque, ReplayState, Thinking, ToolCall
from seamreach.llm.operation import CLOCK_SLACK_S, PAST_DEADLINE, OwnModel
from seamreach.llm.progress import Attempt, Progress
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import Batches, ChatModel, Stream

MAX_MESSAGE_LENGTH = 1100
_KINDS: list[tuple[type[Exception], FailureKind]] = [(TimeoutError, "timeout"), (ConnectionError, "network")]
_DIALECT = Dialect(system_in_history=True)
_read_chunk: Callable[[bytes], StreamChunk] = msgspec.json.Decoder(StreamChunk).decode


async def attempt_own(
    own: OwnModel, request: ChatRequest, deadline: float, progress: Progress, redactor: Redactor
) -> Batches:
    """Whatever the model raises is a failure of this attempt, so that another target can answer."""
    name, answer, notices = own.name, None, list[str]()
    try:
        fitted, notices = _fit(own, request)
        stream = Stream.of(cast("ChatModel", own.model).stream(fitted))
        progress.attempt = Attempt(name, None, tuple(notices))
        answer = progress.open_answer = _OwnAnswer(own, stream)
        async with aclosing(answer.batches(deadline)) as batches:
            async for batch in batches:
                if isinstance(finish := batch[-1], Finish):
                    batch.pop()
                    break
                yield batch
        assert isinstance(finish, Finish)
    except ModelError as error:
        batch, finish = [], Finish("error", failure=error.failure)
    except Exception as error:
        logging.getLogger("seamreach").debug("the model %s raised an exception", name, exc_info=True)
        kind = next((kind for raised, kind in _KINDS if isinstance(error, raised)), None)
        failure = Failure(kind or "unknown", f"{name} raised {type(error).__name__}: {error}")
        batch, finish = [], Finish("error", failure=failure)
    finish.notices = [*notices, *finish.notices]
    if reported := finish.failure:
        message = redactor.redact(reported.message, also=request.api_key)
        finish.failure = replace(reported, message=message[:MAX_MESSAGE_LENGTH])
    usage = answer.usage() if answer else None
    yield [*batch, usage, finish] if usage else [*batch, finish]


def storable(chunk: StreamChunk) -> StreamChunk:
    """A copy of the chunk as a conversation's log would give it back. Raises `ValueError` if no log could."""
    try:
        return _read_chunk(msgspec.json.encode(chunk))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"its {chunk.type} cannot be stored as JSON ({error})") from None


class _OwnAnswer:
    """The answer of an own model, mended as a decoder mends a provider's."""

    def __init__(self, own: OwnModel, stream: Stream) -> None:
        self._own = own
        self._stream = stream
        self._has_reasoning = False

    def usage(self) -> Usage | None:
        if (usage := self._stream.usage) is None:
            return None
        *counts, cost = astuple(usage)
        values: list[Any] = [math.ceil(count) if _is_amount(count) else None for count in counts]
        values.append(float(cost) if _is_amount(cost) else None)
        return Usage(*values)

    def replay_state(self) -> None:
        """An own model gives its state only with its finish."""

    async def batches(self, deadline: float) -> Batches:
        """The model's chunks without its usage. Raises `ModelError` for one that could not be stored."""
        timer = asyncio.get_running_loop().call_later(deadline - monotonic(), self._stream.abort)
        try:
            async with aclosing(self._stream.batches()) as batches:
                async for batch in batches:
                    if len(batch) == 1 and type(batch[0]) is BlockDelta:
                        yield batch
                    elif mended := self._mended(batch, deadline):
                        yield mended
        finally:
            timer.cancel()

    def _mended(self, batch: Batch, deadline: float) -> Batch:
        mended: Batch = []
        try:
            for chunk in batch:
                if isinstance(chunk, BlockEnd):
                    mended += self._block_end(chunk)
                elif isinstance(chunk, Finish):
                    mended.append(self._finish(chunk, deadline))
                elif not isinstance(chunk, Usage):
                    mended.append(chunk)
        except ValueError as error:
            raise ModelError.of("protocol", f"{self._own.name}: {error}. Use only JSON's own types.") from None
        return mended

    def _block_end(self, end: BlockEnd) -> Batch:
        block = end.block
        self._has_reasoning |= isinstance(block, Thinking | Opaque)
        if isinstance(block, ToolCall) and not block.arguments.strip():
            return [
                BlockDelta(end.index, "{}"),
                BlockEnd(end.index, replace(block, arguments=f"{block.arguments}{{}}")),
            ]
        return [storable(end)]

    def _finish(self, finish: Finish, deadline: float) -> StreamChunk:
        if finish.reason == "abort" and monotonic() >= deadline - CLOCK_SLACK_S:
            return Finish("error", failure=Failure("timeout", f"{self._own.name}: {PAST_DEADLINE}"))
        state, failure = finish.replay_state, finish.failure
        if state or (self._has_reasoning and not failure):
            state = _marked(state, self._own)
        if isinstance(failure, Failure) and failure.kind not in get_args(FailureKind):
            failure = replace(failure, kind="unknown")
        return storable(replace(finish, replay_state=state, failure=failure))


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and math.isfinite(value) and value >= 0


def _fit(own: OwnModel, request: ChatRequest) -> tuple[ChatRequest, list[str]]:
    """The model's own copy of the request, and the notices.

    The history keeps the form that callers write: system messages stay in place, and each tool result is a message.
    """
    system = list(
        takewhile(lambda message: isinstance(message, Message) and message.role == "system", request.messages)
    )
    history = [_claimed(message, own) for message in request.messages[len(system) :]]
    prepared = ProviderRequest(request.replace(model=own.name, messages=history), own.name, _DIALECT, own.issuer)
    fit_untranslated(prepared)
    repair_history(prepared, is_own_model=True)
    messages = system
    for message in prepared.request.messages:
        if message.role == "tool":
            messages += [Message("tool", [result]) for result in message.content]
            continue
        if message.replay_state:  # the repair has made this message afresh
            message.replay_state = _unmarked(message.replay_state)
        messages.append(message)
    return prepared.request.replace(messages=messages, untranslated=None, original=None), prepared.notices


def _claimed(message: Message, own: OwnModel) -> Message:
    """Marks state that this model may have issued without a seam to mark it, as in an older log."""
    state = getattr(message, "replay_state", None)
    if isinstance(state, ReplayState) and state.issuer in (own.name, UNKNOWN_ISSUER):
        return Message(message.role, message.content, _marked(state, own))
    return message


def _marked(state: ReplayState | None, own: OwnModel) -> ReplayState:
    """Wraps the state under this model's issuer, so that it reaches no other model, whatever issuer it names."""
    if state is None:
        return ReplayState(own.issuer)
    return ReplayState(own.issuer, state.blocks, {"issuer": state.issuer, "turn": state.turn})


def _unmarked(marked: ReplayState) -> Any:
    """The state as the model gave it: nothing, a plain JSON value or a `ReplayState`."""
    issuer, turn = marked.turn.get("issuer"), marked.turn.get("turn", {})
    if issuer is None or issuer == UNKNOWN_ISSUER:
        return turn.get("value")
    return ReplayState(issuer, [state or None for state in marked.blocks] if any(marked.blocks) else [], turn)
