"""Ends an answer at a stop sequence, for a model whose provider does not do that itself."""

from collections.abc import Iterable

from seamreach.llm.chunks import Batch, BlockDelta, BlockEnd, BlockStart, Finish
from seamreach.llm.messages import Text


class Stops:
    """Ends the answer at the first sequence. Text that may begin one is held until it proves not to."""

    def __init__(self, sequences: list[str]) -> None:
        self.hit = False
        self._sequences = [sequence for sequence in sequences if sequence]
        self._released: dict[int, list[str]] = {}
        self._held: dict[int, str] = {}
        self._others_open: set[int] = set()
        self._called = False

    def filter(self, batch: Batch) -> Batch:
        passed: Batch = []
        for chunk in batch:
            if isinstance(chunk, BlockDelta) and chunk.index in self._held:
                passed += self._take(chunk.index, chunk.delta)
                if self.hit:
                    break
                continue
            if isinstance(chunk, BlockStart):
                self._called |= chunk.kind == "tool_call"
                if chunk.kind == "text" and not chunk.is_refusal:
                    self._released[chunk.index], self._held[chunk.index] = [], ""
                else:
                    self._others_open.add(chunk.index)
            elif isinstance(chunk, BlockEnd):
                self._others_open.discard(chunk.index)
                if held := self._held.pop(chunk.index, ""):
                    passed.append(BlockDelta(chunk.index, held))
            passed.append(chunk)
        return passed

    def _take(self, index: int, delta: str) -> Batch:
        text = self._held[index] + delta
        found = [(position, sequence) for sequence in self._sequences if (position := text.find(sequence)) >= 0]
        # A block that is half written cannot be ended honestly, so a sequence counts only outside one.
        self.hit = bool(found) and not self._others_open and len(self._held) == 1
        safe = min(found)[0] if self.hit else len(text) - partial_match(text, self._sequences)
        self._held[index] = text[safe:]
        self._released[index].append(text[:safe])
        chunks: Batch = [BlockDelta(index, text[:safe])] if safe else []
        if self.hit:
            whole = Text("".join(self._released[index]))
            finish = Finish("tool_calls" if self._called else "stop", "stop_sequence", stop_sequence=min(found)[1])
            chunks += [BlockEnd(index, whole), finish]
        return chunks


def partial_match(text: str, words: Iterable[str]) -> int:
    """The length of the longest ending of `text` that could still grow into one of `words`."""
    longest = 0
    for word in words:
        start = text.find(word[0], max(0, len(text) - len(word) + 1))
        while start >= 0 and not word.startswith(text[start:]):
            start = text.find(word[0], start + 1)
        if start >= 0:
            longest = max(longest, len(text) - start)
    return longest
