"""Joins neighbouring text blocks, and drops empty ones, for clients that take the last block for the answer.

Gemini splits one text where it signs it, often leaving an empty last part, and Anthropic splits it at each citation.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart, Finish, OutputBlock, StreamChunk
from seamreach.llm.messages import Text


class TextJoiner:
    """For chunks whose blocks do not overlap. A joined block has the index of its first words."""

    def __init__(self) -> None:
        self._in_text = False
        self._index: int | None = None
        self._texts: list[str] = []

    def join(self, chunks: Iterable[StreamChunk]) -> Iterator[StreamChunk]:
        for chunk in chunks:
            if isinstance(chunk, BlockDelta) and self._in_text:
                if self._index is None and chunk.delta:
                    self._index = chunk.index
                    yield BlockStart(chunk.index, "text")
                if self._index is not None:
                    yield chunk if chunk.index == self._index else BlockDelta(self._index, chunk.delta)
            elif isinstance(chunk, BlockStart) and chunk.kind == "text":
                self._in_text = True
            elif isinstance(chunk, BlockEnd) and isinstance(chunk.block, Text):
                self._in_text = False
                self._texts.append(chunk.block.text)
            else:
                if isinstance(chunk, BlockStart | Finish) and self._index is not None and not self._in_text:
                    yield BlockEnd(self._index, Text("".join(self._texts)))
                    self._index, self._texts = None, []
                yield chunk


def joined_texts(blocks: dict[int, OutputBlock]) -> dict[int, OutputBlock]:
    """The same for a whole answer."""
    joined: dict[int, OutputBlock] = {}
    for is_text, run in groupby(blocks.items(), key=lambda entry: isinstance(entry[1], Text)):
        members = dict(run)
        if not is_text:
            joined |= members
        elif text := "".join([block.text for block in members.values() if isinstance(block, Text)]):
            joined[min(members)] = Text(text)
    return joined
