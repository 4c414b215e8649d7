"""The stream that callers hold: checked, folded as it passes, and closed on every way out."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing
from typing import Any, Protocol, Self

from seamreach.llm.chunks import Batch, Failure, ModelError, StreamChunk, Usage
from seamreach.llm.invariants import Checker
from seamreach.llm.messages import Message
from seamreach.llm.progress import Progress
from seamreach.llm.reply import Reply
from seamreach.llm.request import ChatRequest

Batches = AsyncGenerator[Batch, None]

ABORT_GRACE_S = 1.0
"""How long an interceptor has to take in the usage of an aborted answer. The provider's socket is closed at once."""
_UNFINISHED = Failure("protocol", "an adapter or interceptor ended without a finish.")


class ChatModel(Protocol):
    """The one contract. Adapters, the router and `Seam` all satisfy it."""

    def stream(self, request: ChatRequest) -> AsyncIterator[StreamChunk]: ...


class Stream:
    """One answer's chunks. Iterate once; `break`, cancellation and `abort()` all close the source at once."""

    def __init__(self, chunks: AsyncIterable[StreamChunk], *, output: Any = None) -> None:
        self._begin(batches_of(chunks), output, Progress())

    @classmethod
    def of(cls, chunks: AsyncIterable[StreamChunk]) -> "Stream":
        return chunks if isinstance(chunks, Stream) else cls(chunks)

    @classmethod
    def from_batches(cls, source: Batches, *, output: Any = None, progress: Progress | None = None) -> Self:
        stream = cls.__new__(cls)
        stream._begin(source, output, progress or Progress())
        return stream

    @classmethod
    def failed(cls, failure: Failure) -> Self:
        """A request that was refused before any attempt."""

        async def refusal() -> Batches:
            yield Progress().ending("error", failure)

        return cls.from_batches(refusal())

    def _begin(self, source: Batches, output: Any, progress: Progress) -> None:
        self._source = source
        self.output = output
        self.progress = progress
        self._checker = Checker(progress)
        self._aborted = False
        self._waiting: asyncio.Task[Any] | None = None
        self._interrupted = False
        self._closing: asyncio.Task[None] | None = None
        self._stepper: AsyncGenerator[StreamChunk, None] | None = None

    @property
    def usage(self) -> Usage | None:
        return self._checker.usage or self.progress.usage

    @property
    def is_finished(self) -> bool:
        """Whether the finish has been delivered."""
        return self._checker.finish is not None

    @property
    def unfinished_arguments(self) -> str:
        return self._checker.unfinished_arguments()

    @property
    def reply(self) -> Reply:
        """What has been delivered, folded. Until a finish has been, its reason is `abort`."""
        checker = self._checker
        finish = checker.finish or self.progress.finish("abort")
        message = Message("assistant", checker.content(), finish.replay_state)
        return Reply(message, self.usage, finish, self.output)

    async def result(self) -> Reply:
        """Reads to the end. Raises `ModelError` on a finish of `error`."""
        async with aclosing(self.batches()) as batches:
            async for _ in batches:
                pass
        finish = self._checker.finish
        if finish and finish.reason == "error" and finish.failure:
            raise ModelError(finish.failure)
        return self.reply

    def abort(self) -> None:
        """Closes the source now. The reader's next chunks are any usage so far, and a finish of `abort`."""
        if self._aborted or self._checker.finish is not None:
            return
        self._aborted = True
        if self._waiting is None:
            self._closing = asyncio.create_task(self._source.aclose())
        elif self.progress.abort_from_inside():
            asyncio.get_running_loop().call_later(ABORT_GRACE_S, self._interrupt)
        else:
            self._interrupt()

    def _interrupt(self) -> None:
        if self._waiting is not None and self._waiting is not asyncio.current_task():
            self._interrupted = self._waiting.cancel()

    async def aclose(self) -> None:
        self.abort()
        if self._waiting is None:
            await self._close_source()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncGenerator[StreamChunk, None]:
        # The generator is not kept: after a `break` nothing refers to it, so the loop closes it, and the source.
        stepper, self._stepper = self._stepper, None
        return stepper or self._chunks()

    async def __anext__(self) -> StreamChunk:
        self._stepper = self._stepper or self._chunks()
        return await anext(self._stepper)

    def batches(self) -> Batches:
        """The same chunks, one list for each network read."""
        return self._reads(checked=True)

    async def _chunks(self) -> AsyncGenerator[StreamChunk, None]:
        checker = self._checker
        admit = checker.admit
        async with aclosing(self._reads(checked=False)) as reads:
            async for batch in reads:
                for chunk in batch:
                    yield admit(chunk)
                    if checker.finish is not None or self._aborted:
                        break

    async def _reads(self, *, checked: bool) -> Batches:
        """Unless they are `checked` here, the reader admits each chunk as it hands it over."""
        checker, source, loop = self._checker, self._source, asyncio.get_running_loop()
        try:
            while checker.finish is None:
                task = self._waiting = asyncio.current_task(loop)
                try:
                    if self._aborted:
                        batch = self._ending()
                    else:
                        batch = await anext(source)
                        if self._aborted:
                            batch = self._ending()
                except StopAsyncIteration:
                    batch = self._ending(_UNFINISHED)
                except ModelError as error:
                    batch = self._ending(error.failure)
                except asyncio.CancelledError:
                    if not self._interrupted or task is None or task.uncancel():
                        raise
                    batch = self._ending()
                finally:
                    self._waiting = None
                yield checker.admit_all(batch) if checked else batch
        finally:
            await self._close_source()

    def _ending(self, failure: Failure | None = None) -> Batch:
        ending = self.progress.ending("abort") if self._aborted else self.progress.ending("error", failure)
        return ending if self._checker.usage is None else ending[-1:]

    async def _close_source(self) -> None:
        self._aborted = True
        await (self._closing or self._source.aclose())


def batches_of(chunks: AsyncIterable[StreamChunk]) -> Batches:
    return chunks.batches() if isinstance(chunks, Stream) else _one_by_one(chunks)


async def _one_by_one(chunks: AsyncIterable[StreamChunk]) -> Batches:
    iterator = aiter(chunks)
    try:
        async for chunk in iterator:
            yield [chunk]
    finally:
        if close := getattr(iterator, "aclose", None):
            await close()
