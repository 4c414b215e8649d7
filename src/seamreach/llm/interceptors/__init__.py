"""Interceptors run once for each request, before the router: `(request, next) -> stream`.

One can tag or rewrite the request, answer in place of the model, or cut the stream. Whatever it yields is checked,
and whatever it opened through `next` is closed when it ends.
"""

from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from inspect import isawaitable

from seamreach.core.errors import SeamreachError
from seamreach.llm.chunks import ModelError, StreamChunk
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import Batches, Progress, Stream, batches_of

Next = Callable[[ChatRequest], Stream]
Answer = AsyncIterable[StreamChunk] | Awaitable[AsyncIterable[StreamChunk]]
Interceptor = Callable[[ChatRequest, Next], Answer]


def chained(interceptors: Sequence[Interceptor], innermost: Next) -> Next:
    """The first is the outermost."""
    for interceptor in reversed(interceptors):
        innermost = partial(intercept, interceptor, innermost)
    return innermost


def intercept(interceptor: Interceptor, inner: Next, request: ChatRequest) -> Stream:
    progress, opened = Progress(), list[Stream]()

    def onward(changed: ChatRequest) -> Stream:
        if not isinstance(changed, ChatRequest):
            raise SeamreachError(f"an interceptor gave next a {type(changed).__name__}. Give it the ChatRequest.")
        opened.append(stream := inner(changed))
        progress.inner = stream.progress
        return stream

    try:
        answer = interceptor(request, onward)
    except ModelError as error:
        return Stream.failed(error.failure)
    if opened == [answer]:  # it only changed the request, and costs nothing from here on
        opened[0].output = opened[0].output or request.output
        return opened[0]
    return Stream.from_batches(_checked(interceptor, answer, opened), output=request.output, progress=progress)


async def _checked(interceptor: Interceptor, answer: Answer, opened: list[Stream]) -> Batches:
    try:
        chunks = await answer if isawaitable(answer) else answer
        if not isinstance(chunks, AsyncIterable):
            name = getattr(interceptor, "__name__", type(interceptor).__name__)
            returned = "None" if chunks is None else f"a {type(chunks).__name__}"
            raise SeamreachError(f"the interceptor {name} returned {returned}. Return next(request), or yield chunks.")
        async with aclosing(batches_of(chunks)) as batches:
            async for batch in batches:
                yield batch
    finally:
        for stream in opened:
            await stream.aclose()
