"""Splits a leading <think>…</think> out of a model's text, wherever the deltas fall."""

from collections.abc import Iterator
from typing import Literal

from seamreach.llm.wire.stops import partial_match

_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_LEAD = 100
Piece = tuple[Literal["text", "thinking"], str]


class ThinkTags:
    def __init__(self) -> None:
        self._place: Literal["before", "inside", "after"] = "before"
        self._held = ""

    def split(self, delta: str) -> Iterator[Piece]:
        text, self._held = self._held + delta, ""
        if self._place == "before":
            opening = text.lstrip()
            if opening.startswith(_OPEN):
                self._place, text = "inside", opening.removeprefix(_OPEN)
            elif _OPEN.startswith(opening) and len(text) < _LONGEST_LEAD:
                self._held = text
                return
            else:
                self._place = "after"
        if self._place == "inside":
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._place = "after"
            else:
                safe = len(thought) - partial_match(thought, [_CLOSE])
                thought, self._held = thought[:safe], thought[safe:]
            yield "thinking", thought
        yield "text", text

    def rest(self) -> Piece:
        return "thinking" if self._place == "inside" else "text", self._held
