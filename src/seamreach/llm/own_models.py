"""One attempt on a program's own `ChatModel`: checked, and held to the deadline as the built-in adapter is."""

import asyncio
import logging
from contextlib import aclosing
from time import monotonic

from msgspec.structs import replace

from seamreach.core.secrets import Redactor
from seamreach.llm.adapter import CLOCK_SLACK_S, PAST_DEADLINE
from seamreach.llm.chunks import Batch, Failure, FailureKind, Finish, ModelError, Usage
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import Batches, ChatModel, Stream

_KINDS: list[tuple[type[Exception], FailureKind]] = [(TimeoutError, "timeout"), (ConnectionError, "network")]


async def attempt_own(model: ChatModel, request: ChatRequest, deadline: float, redactor: Redactor) -> Batches:
    """Whatever the model raises is a failure of this attempt, so that another target can answer."""
    stream = None
    try:
        stream = Stream.of(model.stream(request))
        async with aclosing(_until(deadline, stream, request)) as batches:
            async for batch in batches:
                yield batch
        return
    except ModelError as error:
        failure = error.failure
    except Exception as error:
        logging.getLogger("seamreach").debug("the model %s raised an exception", request.model, exc_info=True)
        text = redactor.redact(str(error), also=request.api_key)[:1000]
        kind = next((kind for raised, kind in _KINDS if isinstance(error, raised)), None)
        failure = Failure(kind or "unknown", f"{request.model} raised {type(error).__name__}: {text}")
    yield [*([stream.usage] if stream and stream.usage else []), Finish("error", failure=failure)]


async def _until(deadline: float, stream: Stream, request: ChatRequest) -> Batches:
    timer = asyncio.get_running_loop().call_later(deadline - monotonic(), stream.abort)
    held: Batch = []
    try:
        async with aclosing(stream.batches()) as batches:
            async for batch in batches:
                last = batch[-1]
                if isinstance(last, Finish) and last.reason == "abort" and monotonic() >= deadline - CLOCK_SLACK_S:
                    batch[-1] = Finish("error", failure=Failure("timeout", f"{request.model}: {PAST_DEADLINE}"))
                held = [batch.pop()] if isinstance(last, Usage) else held  # usage travels with the finish
                if isinstance(last, Finish):
                    yield [*batch[:-1], *held, replace(batch[-1])]
                elif batch:
                    yield batch
    finally:
        timer.cancel()
