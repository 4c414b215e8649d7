"""The grammar of a stream, written once.

1. Indexes count from 0 and are never reused. Blocks may interleave; a delta belongs to an open block.
2. `block_end` carries the whole block, equal to its deltas joined. An image comes only there.
3. At most one `usage`, then exactly one `finish`. Only `error` and `abort` may leave a block open.
4. A finish of `error` says what failed, and one of `tool_calls` follows a call.
5. Models say `stop` for `tool_calls`, so a `stop` that follows a call is passed on as `tool_calls`.

A chunk that breaks a rule is replaced by a finish of `error`, so a faulty source never looks like a finished one.
"""

from operator import length_hint
from typing import get_args

from msgspec.structs import replace

from seamreach.llm.chunks import (
    Batch,
    BlockDelta,
    BlockEnd,
    BlockStart,
    Failure,
    Finish,
    FinishReason,
    OutputBlock,
    StreamChunk,
    Usage,
)
from seamreach.llm.messages import ContentBlock, Image, Opaque, ReplayState, Text, Thinking, ToolCall
from seamreach.llm.original import NO_CHUNK
from seamreach.llm.progress import Progress

_REASONS = get_args(FinishReason)
_UNSHOWN = ("tool_call", "opaque")


class Checker:
    """Checks one stream's chunks against the rules above, and collects the answer that they make."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._has_call = False
        self.usage: Usage | None = None
        self.finish: Finish | None = None
        self._starts: list[BlockStart] = []
        self._deltas: dict[int, list[str]] = {}
        self._ended: dict[int, OutputBlock] = {}

    def admit(self, chunk: StreamChunk) -> StreamChunk:
        """Returns the chunk to pass on. Nothing may be admitted once `finish` is set."""
        if type(chunk) is BlockDelta and self.usage is None and type(chunk.delta) is str:
            deltas = self._deltas.get(chunk.index)
            if deltas is not None:
                deltas.append(chunk.delta)
                return chunk
        problem = self._record(chunk)
        return self.finish or chunk if problem is None else self.broken(problem)

    def admit_all(self, batch: Batch) -> Batch:
        open_blocks, unread = self._deltas if self.usage is None else {}, iter(batch)
        for chunk in unread:
            # Nearly every chunk is a good delta, for which a call would cost more than the check.
            if type(chunk) is BlockDelta and type(chunk.delta) is str and chunk.index in open_blocks:
                open_blocks[chunk.index].append(chunk.delta)
                continue
            self.admit(chunk)
            if self.finish is not None:
                return [*batch[: -1 - length_hint(unread)], self.finish]
            open_blocks = self._deltas if self.usage is None else {}
        return batch

    def broken(self, problem: str) -> Finish:
        message = f"an adapter or interceptor broke the stream's rules: {problem}."
        self.finish = self._progress.finish("error", Failure("protocol", message))
        return self.finish

    def content(self) -> list[ContentBlock]:
        """The blocks in order. Of those left open, text and thinking are kept as far as they got."""
        blocks: list[ContentBlock] = []
        for start in self._starts:
            if start.index in self._ended:
                blocks.append(self._ended[start.index])
            elif start.kind in ("text", "thinking"):
                blocks.append(ending(start, "".join(self._deltas[start.index])).block)
        return blocks

    def endings(self) -> Batch:
        """Ends each open block, as far as it got."""
        return [ending(self._starts[index], "".join(deltas)) for index, deltas in self._deltas.items()]

    def unfinished_arguments(self) -> str:
        """What was written of the calls and opaque blocks that `content` leaves out."""
        calls = (deltas for index, deltas in self._deltas.items() if self._starts[index].kind in _UNSHOWN)
        return "".join(map("".join, calls))

    def _record(self, chunk: StreamChunk) -> str | None:
        if chunk is NO_CHUNK:
            return None
        if isinstance(chunk, Finish):
            return self._record_finish(chunk)
        if self.usage is not None:
            return "only the finish may follow the usage"
        if isinstance(chunk, BlockStart):
            return self._record_start(chunk)
        if isinstance(chunk, BlockEnd):
            return self._record_end(chunk)
        if isinstance(chunk, Usage):
            self.usage = chunk
            return None
        if isinstance(chunk, BlockDelta):
            return f"a delta must be text for an open block, and the one for block {chunk.index} is not"
        return f"a {type(chunk).__name__} is not a chunk"

    def _record_start(self, start: BlockStart) -> str | None:
        if start.index != len(self._starts):
            return f"block {start.index} started where block {len(self._starts)} was due"
        if start.kind == "tool_call" and not (start.id and start.name):
            return f"tool call {start.index} started without its id and name"
        self._has_call |= start.kind == "tool_call"
        self._starts.append(start)
        self._deltas[start.index] = []
        return None

    def _record_end(self, end: BlockEnd) -> str | None:
        if end.index not in self._deltas:
            return f"block {end.index} ended, but was not open"
        start, block, joined = self._starts[end.index], end.block, "".join(self._deltas[end.index])
        if isinstance(block, ToolCall):
            agrees = (block.id, block.name, block.arguments) == (start.id, start.name, joined)
        else:
            agrees = isinstance(block, Opaque | Image) or (isinstance(block, Text | Thinking) and block.text == joined)
        if not agrees or block.type != start.kind:
            return f"the end of block {end.index} differs from its start and deltas"
        del self._deltas[end.index]
        self._ended[end.index] = block
        return None

    def _record_finish(self, finish: Finish) -> str | None:
        if finish.reason not in _REASONS:
            return f'"{finish.reason}" is not a finish reason'
        if self._deltas and finish.reason not in ("error", "abort"):
            return f'a finish of "{finish.reason}" left block {next(iter(self._deltas))} open'
        if finish.reason == "error" and finish.failure is None:
            return 'a finish of "error" named no failure'
        if finish.reason == "tool_calls" and not self._has_call:
            return 'a finish of "tool_calls" followed no call'
        if finish.reason == "stop" and self._has_call:
            finish = replace(finish, reason="tool_calls")
        if finish.replay_state is not None and type(finish.replay_state) is not ReplayState:
            finish = replace(finish, replay_state=ReplayState.plain(finish.replay_state))
        self.finish = finish
        return None


def ending(start: BlockStart, text: str) -> BlockEnd:
    """The end of a block that is cut short after `text`."""
    if start.kind == "tool_call":
        return BlockEnd(start.index, ToolCall(start.id or "", start.name or "", text))
    if start.kind == "text":
        return BlockEnd(start.index, Text(text, is_refusal=start.is_refusal))
    if start.kind == "image":  # An image needs some content, and this is the URL of none.
        return BlockEnd(start.index, Image(url="data:,"))
    return BlockEnd(start.index, Thinking(text) if start.kind == "thinking" else Opaque({}))
