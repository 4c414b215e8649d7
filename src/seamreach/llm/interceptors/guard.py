"""Cuts an answer before any part of a forbidden pattern is released, wherever the deltas fall."""

import re
from collections import deque
from collections.abc import Iterable
from contextlib import aclosing

import msgspec
import regex

from seamreach.core.errors import SeamreachError
from seamreach.llm.chunks import Batch, BlockDelta, BlockEnd, BlockStart, Finish, StreamChunk, Usage
from seamreach.llm.interceptors import Next
from seamreach.llm.messages import Opaque, Text, Thinking, ToolCall
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import Batches, Progress, Stream

LOOK_BEHIND = 256
RESCAN_FREELY = 1024
"""Beyond this many held characters, they are searched again only once they have grown by a quarter."""


class OutputGuard:
    """Watches text, thinking and tool arguments for regular expressions. A match ends in `content_filter`.

    Text that could still become a match is held until it cannot. Everything else passes at once.
    """

    def __init__(self, patterns: str | re.Pattern[str] | Iterable[str | re.Pattern[str]]) -> None:
        self._patterns = [_compiled(p) for p in ([patterns] if isinstance(patterns, str | re.Pattern) else patterns)]

    def __call__(self, request: ChatRequest, next: Next) -> Stream:
        stream = next(request)
        return Stream.from_batches(self._guarded(stream), progress=Progress(inner=stream.progress))

    async def _guarded(self, stream: Stream) -> Batches:
        gate = _Gate(self._patterns)
        try:
            async with aclosing(stream.batches()) as batches:
                async for batch in batches:
                    if passed := gate.filter(batch):
                        yield passed
        except _Forbidden:
            reply = stream.reply
            notices = [*reply.finish.notices, "the output guard cut the answer"]
            finish = Finish("content_filter", "output_guard", reply.finish.model, reply.finish.attempts, notices)
            finish.failed_attempts = reply.finish.failed_attempts
            yield [*gate.endings(), *([reply.usage] if reply.usage else []), finish]


class _Forbidden(Exception):
    pass


class _Scanner:
    """One run of text. `cleared` counts the characters, not yet released, that can be part of no match."""

    def __init__(self, patterns: list[regex.Pattern[str]]) -> None:
        self.cleared = 0
        self._patterns = patterns
        self._behind = ""
        self._held: list[str] = []
        self._held_length = 0
        self._scan_at = 0

    def add(self, text: str, *, last: bool = False) -> None:
        self._held.append(text)
        self._held_length += len(text)
        if self._held_length < self._scan_at and not last:
            return
        start, text = len(self._behind), self._behind + "".join(self._held)
        safe = len(text)
        for pattern in self._patterns:
            if match := pattern.search(text, start, partial=not last):
                if not match.partial and (last or match.end() < len(text)):
                    raise _Forbidden
                # A match at the very end may yet be undone, as by a \b, and may hide an earlier partial one.
                safe = min(safe, match.start() if match.partial else start)
        self.cleared += safe - start
        self._behind, self._held = text[max(0, safe - LOOK_BEHIND) : safe], [text[safe:]]
        self._held_length = len(text) - safe
        self._scan_at = self._held_length * 5 // 4 if self._held_length > RESCAN_FREELY else 0


class _Gate:
    """Releases chunks in their order, each as soon as all its text is cleared."""

    def __init__(self, patterns: list[regex.Pattern[str]]) -> None:
        self._patterns = patterns
        # A reply joins its text blocks, so a pattern may span them. Each call's arguments stand alone.
        self._shared = {kind: _Scanner(patterns) for kind in ("text", "thinking")}
        self._scanners: dict[int, _Scanner] = {}
        self._waiting: deque[StreamChunk] = deque()
        self._released: dict[int, tuple[BlockStart, list[str]]] = {}

    def filter(self, batch: Batch) -> Batch:
        for chunk in batch:
            self._scan(chunk)
        passed = self._release()
        if isinstance(batch[-1], Finish) and self._waiting:  # the answer broke off in what may have been a match
            passed += [chunk for chunk in self._waiting if isinstance(chunk, Usage | Finish)]
        return passed

    def endings(self) -> Batch:
        """Ends each block that the reader has open, as far as the reader got."""
        return [BlockEnd(index, _block(start, "".join(parts))) for index, (start, parts) in self._released.items()]

    def _scan(self, chunk: StreamChunk) -> None:
        self._waiting.append(chunk)
        if isinstance(chunk, BlockDelta):
            self._scanners[chunk.index].add(chunk.delta)
        elif isinstance(chunk, BlockStart):
            self._scanners[chunk.index] = self._shared.get(chunk.kind) or _Scanner(self._patterns)
        elif isinstance(chunk, BlockEnd):
            if isinstance(chunk.block, Opaque):
                _Scanner(self._patterns).add(msgspec.json.encode(chunk.block.data).decode(), last=True)
            for source in chunk.block.sources if isinstance(chunk.block, Text) else ():
                for text in filter(None, (source.url, source.title, source.quote)):
                    _Scanner(self._patterns).add(text, last=True)
            if not isinstance(chunk.block, Text):
                self._scanners[chunk.index].add("", last=True)
        elif isinstance(chunk, Finish) and chunk.reason not in ("error", "abort"):
            self._shared["text"].add("", last=True)

    def _release(self) -> Batch:
        passed: Batch = []
        while self._waiting:
            chunk = self._waiting[0]
            if isinstance(chunk, BlockDelta):
                scanner = self._scanners[chunk.index]
                text, rest = chunk.delta[: scanner.cleared], chunk.delta[scanner.cleared :]
                scanner.cleared -= len(text)
                self._released[chunk.index][1].append(text)
                passed += [BlockDelta(chunk.index, text)] if text else []
                if rest:
                    self._waiting[0] = BlockDelta(chunk.index, rest)
                    break
            else:
                passed.append(chunk)
                if isinstance(chunk, BlockStart):
                    self._released[chunk.index] = chunk, []
                elif isinstance(chunk, BlockEnd):
                    del self._released[chunk.index]
            self._waiting.popleft()
        return passed


def _block(start: BlockStart, text: str) -> Text | Thinking | ToolCall | Opaque:
    if start.kind == "tool_call":
        return ToolCall(start.id or "", start.name or "", text)
    return Opaque({}) if start.kind == "opaque" else Text(text) if start.kind == "text" else Thinking(text)


def _compiled(pattern: str | re.Pattern[str]) -> regex.Pattern[str]:
    text, given = (pattern, 0) if isinstance(pattern, str) else (pattern.pattern, pattern.flags)
    flags = sum(getattr(regex, letter) for letter in "AIMSX" if given & getattr(re, letter))
    try:
        compiled = regex.compile(text, flags)
    except regex.error as error:
        raise SeamreachError(f"a forbidden pattern is not a regular expression: {error}. Escape it.") from None
    if compiled.fullmatch(""):
        raise SeamreachError("a forbidden pattern matches the empty text, and so every answer. Narrow it.")
    return compiled
