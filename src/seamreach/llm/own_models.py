"""One attempt on a program's own `ChatModel`: checked, and held to the deadline as the built-in adapter is."""

import asyncio
from contextlib import aclosing
from time import monotonic

from msgspec.structs import replace

from seamreach.llm.adapter import CLOCK_SLACK_S, PAST_DEADLINE
from seamreach.llm.chunks import Batch, Failure, Finish, ModelError, Usage
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import Batches, ChatModel, Stream


async def attempt_own(model: ChatModel, request: ChatRequest, deadline: float) -> Batches:
    try:
        stream = Stream.of(model.stream(request))
    except ModelError as error:
        yield [Finish("error", failure=error.failure)]
        return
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
