"""What every protocol shares when we are the server: reading a client's request, and writing the answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from math import ceil
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec

from seamreach.core import exact_json
from seamreach.core.errors import SeamreachError
from seamreach.core.traces import random_hex
from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart, Failure, Finish, OutputBlock, StreamChunk, Usage
from seamreach.llm.messages import CLIENT_ISSUER, ContentBlock, Message, ReplayState, Text, ToolCall, ToolResult
from seamreach.llm.request import ChatRequest
from seamreach.llm.serialize import invalid
from seamreach.llm.wire.extras import reader_for
from seamreach.llm.wire.losses import ABOUT_THE_ANSWER
from seamreach.llm.wire.sources import MESSAGES

T = TypeVar("T", bound=msgspec.Struct)

_LINE_BREAKS = ((b"\xe2\x80\xa8", rb"\u2028"), (b"\xe2\x80\xa9", rb"\u2029"), (b"\xc2\x85", rb"\u0085"))

dump = exact_json.encode
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw])


class ToolForm(NamedTuple):
    """How a client declared a tool that is not a plain function, and so how it expects the calls."""

    name: str
    namespace: str | None = None
    freeform: bool = False
    legacy: bool = False
    """It was declared in Chat's `functions`, so its call is expected as a `function_call`."""


class Incoming(msgspec.Struct):
    """A client's request, and how it wants the answer."""

    request: ChatRequest
    stream: bool = False
    stream_usage: bool = True
    tool_forms: dict[str, ToolForm] = {}
    """By the tool's name in `request`."""
    choices: int = 1
    """How many answers a Gemini client asks for."""


class HttpAnswer(msgspec.Struct):
    """A response whose body is one JSON document."""

    status: int
    headers: dict[str, str]
    body: bytes


def read_body(body: bytes, decoder: msgspec.json.Decoder[T]) -> tuple[T, dict[str, Any]]:
    """The typed body, and the top-level fields that its type has no place for."""
    try:
        return reader_for(decoder).read(body)
    except msgspec.ValidationError as error:
        raise invalid(error) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SeamreachError(f"the request body is not valid JSON in UTF-8: {error}") from None
    except RecursionError:
        raise SeamreachError("the request body is nested too deeply. Flatten it.") from None


def read_as(kind: type[T], fields: Any, path: str) -> T:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise invalid(error, path) from None


def turn_of(role: Any, parts: Iterable[tuple[ContentBlock, dict[str, Any] | None]]) -> list[Message]:
    """One turn, from its blocks and their replay state. Each tool result becomes a message, ahead of the rest."""
    messages: list[Message] = []
    blocks: list[ContentBlock] = []
    states: list[dict[str, Any] | None] = []
    for block, state in parts:
        if isinstance(block, ToolResult):
            messages.append(Message("tool", [block]))
        else:
            blocks.append(block)
            states.append(state or None)
    if blocks or not messages:
        messages.append(Message(role, blocks, ReplayState(CLIENT_ISSUER, states) if any(states) else None))
    return messages


def whole_arguments(call: ToolCall) -> dict[str, Any] | None:
    """None for arguments that were cut, or that are no JSON object."""
    try:
        return _top_level.decode(call.arguments)
    except (msgspec.DecodeError, RecursionError):
        return None


def arguments_object(call: ToolCall) -> dict[str, Any]:
    """For protocols whose arguments must be an object. For broken ones, {} could pass for a real call."""
    arguments = whole_arguments(call)
    return {"INVALID_JSON": call.arguments} if arguments is None else arguments


class _OneString(msgspec.Struct):
    input: str


def custom_input(call: ToolCall) -> str:
    """The input of a custom tool, which the model was offered as a function of one string."""
    try:
        return msgspec.json.decode(call.arguments, type=_OneString).input
    except (msgspec.DecodeError, RecursionError):
        return call.arguments


def is_plain_refusal(finish: Finish) -> bool:
    """Whether the model declined in its own words and then finished, which OpenAI reports as a normal ending."""
    return finish.reason == "content_filter" and finish.raw_reason in ("stop", "completed")


def worded(failure: Failure, overflow: str) -> str:
    """The message. Where an overflow has no code of its own, clients recognise it by the words `overflow`."""
    if failure.kind == "context_overflow" and overflow not in failure.message:
        return f"{overflow}: {failure.message}"
    return failure.message


class _Sequencer:
    """Holds a block's chunks back until the blocks before it have closed."""

    def __init__(self) -> None:
        self._turn = 0
        self._held: dict[int, list[StreamChunk]] = {}

    def order(self, batch: Iterable[StreamChunk]) -> Iterator[StreamChunk]:
        for chunk in batch:
            if isinstance(chunk, Usage | Finish):
                yield chunk
            elif chunk.index != self._turn:
                self._held.setdefault(chunk.index, []).append(chunk)
            else:
                yield chunk
                while isinstance(chunk, BlockEnd):
                    self._turn += 1
                    if (held := self._held.pop(self._turn, None)) is None:
                        break
                    chunk = held[-1]
                    yield from held


class Encoder(ABC):
    """Writes one answer, either as events (`feed`) or as one document (`whole`).

    A finish of `error` or `abort` always becomes the protocol's error, never a normal ending.
    """

    id_prefix: ClassVar[str]
    content_type: ClassVar[str] = "text/event-stream"
    heartbeat: ClassVar[bytes] = b": keep-alive\n\n"
    """Bytes that may go between any two feeds, and mean nothing."""
    interleaves: ClassVar[bool] = False
    """Whether the protocol's clients take several open blocks at once."""
    takes_comments: ClassVar[bool] = False
    """Whether its clients skip a comment in the stream, so that one can hold a notice that missed the headers."""
    cites_blocks: ClassVar[bool] = False
    """Whether a citation is about its whole block, which then must not be joined to its neighbours."""

    def __init__(
        self,
        *,
        model: str,
        stream_usage: bool = True,
        signatures: Mapping[int, str] | None = None,
        tool_forms: Mapping[str, ToolForm] | None = None,
        joins_text: bool = False,
    ) -> None:
        """`signatures` sign thinking blocks, by index. Each is looked up when its block ends."""
        self._id = self.id_prefix + random_hex(12)
        self._model = model
        self._stream_usage = stream_usage
        self._signatures = {} if signatures is None else signatures
        self._tool_forms = tool_forms or {}
        self._sequencer = _Sequencer()
        self._joiner = TextJoiner(keeps_cited=self.cites_blocks) if joins_text else None
        self._usage: Usage | None = None
        self._out: list[bytes] = []
        self._opened = False

    def feed(self, batch: Iterable[StreamChunk]) -> bytes:
        """The bytes for these chunks. They may be empty."""
        if not self._opened:
            self._opened = True
            self._open()
        if not self.interleaves:
            batch = self._sequencer.order(batch)
            batch = self._joiner.join(batch) if self._joiner else batch
        for chunk in batch:
            if isinstance(chunk, BlockDelta):
                self._delta(chunk)
            elif isinstance(chunk, BlockStart):
                self._start(chunk)
            elif isinstance(chunk, BlockEnd):
                self._end(chunk)
            elif isinstance(chunk, Usage):
                self._usage = chunk
            elif failure := _failure_of(chunk):
                self._fail(self._error(failure)[1])
            else:
                if chunk.notices and self.takes_comments:
                    late = (notice for notice in chunk.notices if notice.startswith(ABOUT_THE_ANSWER))
                    self._out += [b": x-seamreach-notice %b\n\n" % dump(notice) for notice in late]
                self._finish(chunk)
        data = b"".join(self._out)
        self._out.clear()
        return escape_line_breaks(data) if self.content_type == Encoder.content_type else data

    def resume(self, sent: Iterable[StreamChunk], events: list[dict[str, Any]]) -> None:
        """Takes over a relayed stream. The client has had these events, which held the `sent` chunks."""
        self.feed(sent)

    def whole(self, chunks: Iterable[StreamChunk]) -> HttpAnswer:
        """The answer to a client that did not ask for a stream."""
        blocks: dict[int, OutputBlock] = {}
        for chunk in chunks:
            if isinstance(chunk, BlockEnd):
                blocks[chunk.index] = chunk.block
            elif isinstance(chunk, Usage):
                self._usage = chunk
            elif isinstance(chunk, Finish):
                if failure := _failure_of(chunk):
                    return self.refusal(failure)
                blocks = dict(sorted(blocks.items()))
                if self._joiner:
                    blocks = joined_texts(blocks, keeps_cited=self.cites_blocks)
                return _json(200, self._document(blocks, chunk))
        return self.refusal(Failure("protocol", "the answer ended before it was finished"))

    @classmethod
    def refusal(cls, failure: Failure) -> HttpAnswer:
        """A failure that came before any output, as the protocol's HTTP error."""
        answer = _json(*cls._error(failure))
        if (wait_ms := failure.retry_after_ms) is not None:
            answer.headers |= {"retry-after": str(ceil(wait_ms / 1000)), "retry-after-ms": str(wait_ms)}
        return answer

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _start(self, chunk: BlockStart) -> None: ...

    @abstractmethod
    def _delta(self, chunk: BlockDelta) -> None: ...

    @abstractmethod
    def _end(self, chunk: BlockEnd) -> None: ...

    @abstractmethod
    def _finish(self, finish: Finish) -> None: ...

    @abstractmethod
    def _fail(self, error: dict[str, Any]) -> None: ...

    @abstractmethod
    def _document(self, blocks: dict[int, OutputBlock], finish: Finish) -> dict[str, Any]: ...

    @staticmethod
    @abstractmethod
    def _error(failure: Failure) -> tuple[int, dict[str, Any]]:
        """The HTTP status and the error body."""


def _failure_of(finish: Finish) -> Failure | None:
    if finish.reason not in ("error", "abort"):
        return None
    return finish.failure or Failure("unknown", f"the answer is unfinished: it ended in {finish.reason}")


def _json(status: int, document: dict[str, Any]) -> HttpAnswer:
    return HttpAnswer(status, {"content-type": "application/json"}, dump(document))


def escape_line_breaks(data: bytes) -> bytes:
    """These three are legal inside a JSON string, but clients that use `splitlines` would cut the event there."""
    for raw, escaped in () if data.isascii() else _LINE_BREAKS:
        if raw[-1] in data:  # looking for one byte is many times quicker than for a sequence
            data = data.replace(raw, escaped)
    return data


class TextJoiner:
    """Joins neighbouring text blocks, and drops empty ones, for clients that take the last block for the answer.

    Gemini splits one text where it signs it, and Anthropic splits it at each citation. The blocks must not overlap.
    A joined block has the index of its first words.
    """

    def __init__(self, *, keeps_cited: bool = False) -> None:
        """`keeps_cited` is for a protocol in which only its block tells what a citation is about."""
        self._keeps_cited = keeps_cited
        self._in_text = self._is_cited = self._is_refusal = False
        self._index: int | None = None
        self._texts: list[Text] = []

    def join(self, chunks: Iterable[StreamChunk]) -> Iterator[StreamChunk]:
        for chunk in chunks:
            if isinstance(chunk, BlockDelta) and self._in_text:
                if self._index is None and chunk.delta:
                    self._index = chunk.index
                    yield BlockStart(chunk.index, "text", is_refusal=self._is_refusal)
                if self._index is not None:
                    yield chunk if chunk.index == self._index else BlockDelta(self._index, chunk.delta)
            elif isinstance(chunk, BlockStart) and chunk.kind == "text":
                if chunk.is_refusal or self._is_refusal or (self._keeps_cited and (chunk.cited or self._is_cited)):
                    yield from self._end()
                self._in_text, self._is_cited, self._is_refusal = True, chunk.cited, chunk.is_refusal
            elif isinstance(chunk, BlockEnd) and isinstance(chunk.block, Text):
                self._in_text = False
                self._texts.append(chunk.block)
            else:
                if isinstance(chunk, BlockStart | Finish) and not self._in_text:
                    yield from self._end()
                yield chunk

    def _end(self) -> Iterator[BlockEnd]:
        if self._index is not None:
            yield BlockEnd(self._index, _joined(self._texts))
        self._index, self._texts = None, []


def joined_texts(blocks: dict[int, OutputBlock], *, keeps_cited: bool = False) -> dict[int, OutputBlock]:
    """Does for a whole answer what `TextJoiner` does for a stream."""

    def joins(entry: tuple[int, OutputBlock]) -> bool:
        block = entry[1]
        if not isinstance(block, Text) or block.is_refusal:
            return False
        return not (keeps_cited and block.sources and block.sources[0].protocol == MESSAGES)

    joined: dict[int, OutputBlock] = {}
    for is_text, run in groupby(blocks.items(), key=joins):
        members = dict(run)
        if not is_text:
            joined |= members
        elif (text := _joined([block for block in members.values() if isinstance(block, Text)])).text:
            joined[min(members)] = text
    return joined


def _joined(texts: list[Text]) -> Text:
    if len(texts) == 1:
        return texts[0]
    return Text("".join([each.text for each in texts]), tuple([source for each in texts for source in each.sources]))
