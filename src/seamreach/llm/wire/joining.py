"""Joins neighbouring text blocks, and drops empty ones, for clients that take the last block for the answer.

Gemini splits one text where it signs it, often leaving an empty last part, and Anthropic splits it at each citation.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart, Finish, OutputBlock, StreamChunk
from seamreach.llm.messages import Text
from seamreach.llm.wire.sources import MESSAGES


class TextJoiner:
    """For chunks whose blocks do not overlap. A joined block has the index of its first words."""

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
    """The same for a whole answer."""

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
