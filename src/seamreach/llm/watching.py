"""Holds a relayed answer's events until interceptors have passed their chunks unchanged, and guards their text.

At the first change, the provider's events stop, and the endpoint writes the rest of the answer from the chunks.
"""

from collections import deque
from contextlib import aclosing

from seamreach.core import exact_json
from seamreach.llm.chunks import Batch, BlockDelta, Finish, ModelError, StreamChunk, Usage
from seamreach.llm.interceptors import Next
from seamreach.llm.original import Handover, RelayedEvents, Segment
from seamreach.llm.progress import Progress
from seamreach.llm.request import ChatRequest, Original
from seamreach.llm.stream import Batches, Stream
from seamreach.llm.wire.relay import documents_in

_REWRITTEN = "an interceptor changed the answer, so the provider's own fields and blocks were left out from there on"
_CHOICES = "an interceptor changed an answer that has several choices, which cannot be written again. Leave n out."


def watched(intercepted: Next, request: ChatRequest) -> Stream:
    """Runs the interceptors, and compares what comes out of them with what the provider wrote."""
    if (original := request.original) is None:
        return intercepted(request)
    original.watched = exact_json.encode(original.request)
    stream = intercepted(request)
    return Stream.from_batches(_compared(stream, original), progress=Progress(inner=stream.progress))


async def _compared(stream: Stream, original: Original) -> Batches:
    answer, comparison, is_first = original.answer, None, True
    async with aclosing(stream.batches()) as batches:
        async for batch in batches:
            if is_first and answer.relay:
                comparison = _Comparison(answer.relay, original)
            is_first = False
            if comparison is None:
                answer.relay = None
            elif answer.handover is None:
                answer.relay = comparison.relay
                if not comparison.follows(batch):
                    answer.handover = comparison.handover()
                if comparison.is_forbidden:
                    break
            if comparison and answer.handover:
                _report_change(batch, original)
            yield batch
        else:
            return
    from seamreach.llm.guard import cut_short

    blocks = [chunk for chunk in batch if not isinstance(chunk, Usage | Finish)]
    ending = cut_short(stream, stream.endings())
    assert comparison is not None
    answer.handover = comparison.handover()._replace(unsent=[*comparison.unsent_blocks(), *ending])
    yield [*blocks, *ending]


def _report_change(batch: Batch, original: Original) -> None:
    finish = batch[-1]
    if not isinstance(finish, Finish) or finish.reason in ("error", "abort") or finish.raw_reason == "output_guard":
        return
    if original.choices > 1:
        raise ModelError.of("invalid_request", _CHOICES)
    finish.notices = [*finish.notices, _REWRITTEN]


class _Comparison:
    """Releases each segment of a relay once its chunks have come through, however their text was cut into deltas."""

    def __init__(self, relay: RelayedEvents, original: Original) -> None:
        self.relay = relay
        self.is_forbidden = False
        self._guards = original.answer.filters.values()
        self._sent_events: list[bytes] = []
        self._sent: Batch = []
        self._confirmed: deque[Segment] = deque()
        self._position = self._offset = 0
        """How many chunks of the next segment have come through, and how many characters of the chunk after them."""
        self._rest: Batch = []

    def follows(self, batch: Batch) -> bool:
        for position, chunk in enumerate(batch):
            if not isinstance(chunk, Usage) and not self._confirm(chunk):
                self._rest = batch[position:]
                break
        else:
            self._rest = [chunk for chunk in batch if isinstance(chunk, Usage | Finish)]
            self._release()
            return not self.is_forbidden and not (self._rest and self._confirmed and type(batch[-1]) is Finish)
        usage = [chunk for chunk in batch[:position] if isinstance(chunk, Usage)]
        self._rest = [*usage, *self._rest]
        return False

    def unsent_blocks(self) -> Batch:
        chunks = [chunk for segment in self._confirmed for chunk in segment.chunks]
        if self.relay.segments:
            expected = self.relay.segments[0].chunks
            chunks += expected[: self._position]
            if self._offset and isinstance(delta := expected[self._position], BlockDelta):
                chunks.append(BlockDelta(delta.index, delta.delta[: self._offset]))
        return [chunk for chunk in [*chunks, *self._rest] if not isinstance(chunk, Usage | Finish)]

    def handover(self) -> Handover:
        ending = [chunk for chunk in self._rest if isinstance(chunk, Usage | Finish)]
        return Handover(self._sent_events, self._sent, [*self.unsent_blocks(), *ending])

    def _confirm(self, chunk: StreamChunk) -> bool:
        segments = self.relay.segments
        if isinstance(chunk, BlockDelta):
            return self._confirm_text(chunk)
        if not segments or self._offset:
            return False
        expected = segments[0].chunks[self._position]
        if isinstance(chunk, Finish) and isinstance(expected, Finish):
            if (chunk.reason, chunk.raw_reason) != (expected.reason, expected.raw_reason):
                return False
        elif chunk != expected:
            return False
        self._advance()
        return True

    def _confirm_text(self, chunk: BlockDelta) -> bool:
        """A delta may cover a part of one of the provider's, or several."""
        coming = (each for segment in self.relay.segments for each in segment.chunks)
        text, offset, whole = chunk.delta, self._offset, 0
        for position, expected in enumerate(coming if text else ()):
            if position < self._position:
                continue
            if not isinstance(expected, BlockDelta) or expected.index != chunk.index:
                return False
            piece = expected.delta[offset : offset + len(text)]
            if not text.startswith(piece):
                return False
            text, offset = text[len(piece) :], offset + len(piece)
            if offset == len(expected.delta):
                whole, offset = whole + 1, 0
            if not text:
                break
        if text:
            return False
        for _ in range(whole):
            self._advance()
        self._offset = offset
        return True

    def _advance(self) -> None:
        segments = self.relay.segments
        self._position += 1
        if self._position < len(segments[0].chunks):
            return
        self._position = 0
        self._confirmed.append(segment := segments.popleft())
        for guard in self._guards:
            self.is_forbidden |= not guard.add(
                documents_in(segment.events), last=isinstance(segment.chunks[-1], Finish)
            )

    def _release(self) -> None:
        held = max((guard.held for guard in self._guards), default=0)
        while len(self._confirmed) > held and not self.is_forbidden:
            segment = self._confirmed.popleft()
            self._sent += segment.chunks
            self._sent_events += segment.events
            self.relay.ready += segment.events
