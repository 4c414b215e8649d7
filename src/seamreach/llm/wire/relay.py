"""What every protocol's relay shares. A relay is a decoder that also keeps the provider's events for the client.

It keeps whole events, and changes only those that the official SDKs could not read. The events that end an answer are
held until the decoder has accepted it, so a cut or failed answer never gets its normal ending.
"""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar

import msgspec

from seamreach.core import exact_json
from seamreach.governance.audit import redact_json
from seamreach.llm.chunks import Batch, BlockDelta, Failure, Finish, ModelError, Usage
from seamreach.llm.original import NO_CHUNK, Segment
from seamreach.llm.request import Original
from seamreach.llm.wire.decoder import CUT, Decoder, Mender, as_failure, is_error, parse_mended

Json = dict[str, Any]


class Relay(Decoder):
    """Reads one response, and gives it in the form that the client asked for: events, or one document.

    A protocol's relay extends its decoder. It calls `keep` for each event, and implements the three methods below.
    """

    # A relay also handles fields that the decoder has not checked.
    FAILURES: ClassVar[tuple[type[Exception], ...]] = (*Decoder.FAILURES, TypeError, LookupError, AttributeError)
    original: Original
    redact: Callable[[str], str]
    """Removes the provider's secrets from a text. The adapter sets it."""

    def begin(self) -> None:
        super().begin()
        assert self.prepared.request.original is not None
        self.original = self.prepared.request.original
        self.ready: list[bytes] = []
        self.segments: deque[Segment] = deque()
        self.has_output = False
        """Whether the answer has begun. A protocol sets this for output that makes no chunk, such as audio."""
        self._kept: list[bytes] = []
        self._is_watched = self.original.watched is not None
        self._is_direct = self.original.stream and not self._is_watched
        self._chunks_seen = 0
        self._document: bytearray | None = None

    def events_of(self, document: Json) -> list[Json]:
        """The events of an answer that came whole."""
        raise NotImplementedError

    def document_of(self, events: list[Json]) -> Json:
        """The whole answer that these events make."""
        raise NotImplementedError

    def close_events(self) -> None:
        """Keeps the events that a finished answer still lacks."""

    def mended_document(self, body: bytes) -> bytes:
        return body

    def keep(self, payload: bytes, name: str = "") -> None:
        if 10 in payload:
            payload = payload.replace(b"\n", b" ")
        head = b"event: %b\ndata: " % name.encode() if name and name.isprintable() else b"data: "
        self._kept.append(b"%b%b\n\n" % (head, payload))
        if self.raw_reason is None:
            if self._is_direct:
                self.ready += self._kept
                self._kept.clear()
            elif self.original.stream:
                self._end_segment()

    def without_secrets(self, payload: bytes) -> bytes:
        """For an event that the decoder does not understand, which may be an error that quotes our key."""
        return redact_json(payload.decode(errors="replace"), self.redact).encode()

    def keep_new(self, event: Json) -> None:
        """Keeps an event that was mended or made here. It joins the segment of the provider's next event."""
        name = event.get("type")
        head = b"event: %b\n" % name.encode() if isinstance(name, str) and name.isprintable() else b""
        self._kept.append(b"%bdata: %b\n\n" % (head, exact_json.encode(event)))

    def take_ready(self) -> bytes:
        data = b"".join(self.ready)
        self.ready.clear()
        return data

    def feed(self, data: bytes) -> Batch:
        if not self._received and (data := data.lstrip())[:1] == b"{":
            self._document = bytearray()
        if self._document is None:
            return super().feed(data)
        self._received += len(data)
        self._document += data
        if self._received > self._max_response_bytes:
            self._fail(as_failure(OverflowError(f"it is over max_response_bytes ({self._max_response_bytes:,})")))
        return self._take()

    def end(self, cause: Failure = CUT) -> Batch:
        if self._document is not None and not self.done:
            try:
                self._read_document(bytes(self._document), cause)
            except self.FAILURES as error:
                self._fail(as_failure(error))
        return super().end(cause)

    def read_whole(self, body: bytes) -> None:
        if not self.original.stream:
            super().read_whole(body)
            self._kept = [body]
            return
        if not isinstance(document := exact_json.decode(body), dict):
            raise TypeError("it is JSON, but not an answer")
        for event in self.events_of(document):
            self.read_event(exact_json.encode(event))

    def _read_document(self, body: bytes, cause: Failure) -> None:
        try:
            self.read_whole(body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            if (document := parse_mended(body)) is None:
                raise ModelError(cause) from None
            if not is_error(document):
                self.read_whole(Mender().mend(body))
        if self.raw_reason is None and is_error(parse_mended(body)):
            raise self.error(body)
        if self.raw_reason is None:
            raise ValueError("it is JSON, but not a finished answer")

    def _end_segment(self) -> None:
        new = self.blocks.chunks[self._chunks_seen :]
        self._chunks_seen = len(self.blocks.chunks)
        if chunks := [_copy(chunk) for chunk in new if not isinstance(chunk, Usage)]:
            self.segments.append(Segment(self._kept, chunks))
            self._kept = []

    def _take(self) -> Batch:
        batch = self.blocks.chunks
        if self.done and batch and isinstance(finish := batch[-1], Finish) and finish.failure is None:
            try:
                self._close()
            except self.FAILURES as error:
                batch[-1] = Finish("error", self.raw_reason, failure=as_failure(error))
        passed = self._chunks_seen if self._is_watched and not self.done else len(batch)  # The rest has no segment yet.
        batch, self.blocks.chunks, self._chunks_seen = batch[:passed], batch[passed:], 0
        if batch:
            self.has_output = True
        elif self.ready and self.has_output:
            return [NO_CHUNK]
        return batch

    def _close(self) -> None:
        if self.original.stream:
            self.close_events()
        elif self._kept and self._kept[0].startswith((b"data: ", b"event: ")):
            self.close_events()
            self._kept = [exact_json.encode(self.document_of(documents_in(self._kept)))]
        else:
            self._kept = [self.mended_document(body) for body in self._kept]
        if self._is_watched:
            self._end_segment()
        else:
            self.ready += self._kept


def documents_in(events: list[bytes]) -> list[Json]:
    """The JSON of each event that a relay has kept."""
    # A run of events that was kept in one step gives only its first.
    payloads = (
        event if event.lstrip()[:1] == b"{" else event.partition(b"data: ")[2].partition(b"\n")[0] for event in events
    )
    return [exact_json.decode(payload) for payload in payloads if not payload.startswith(b"[DONE]")]


def _copy(chunk: Any) -> Any:
    """An interceptor may change a chunk in place, which a comparison with the same object would miss."""
    return BlockDelta(chunk.index, chunk.delta) if type(chunk) is BlockDelta else deepcopy(chunk)
