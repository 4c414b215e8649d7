"""Reads the reasoning that Chat Completions servers send in pieces: in `reasoning_details`, or between <think> tags."""

from collections.abc import Iterator
from typing import Any, Literal

from seamreach.llm.wire.blocks import MAX_BLOCKS
from seamreach.llm.wire.stops import partial_match

_TEXT_KEYS = ("text", "summary")


class ReasoningDetails:
    """Joins the fragments of `reasoning_details`, since a signature covers its detail's whole text."""

    def __init__(self) -> None:
        self._details: list[tuple[dict[str, Any], dict[str, list[str]]]] = []

    def add(self, fragment: dict[str, Any]) -> str:
        """Returns the fragment's readable text."""
        if not self._continues(fragment):
            if len(self._details) >= MAX_BLOCKS:
                raise OverflowError(f"it has more than {MAX_BLOCKS:,} reasoning details")
            self._details.append(({}, {}))
        fields, texts = self._details[-1]
        readable = ""
        for name, value in fragment.items():
            if name in _TEXT_KEYS and isinstance(value, str):
                texts.setdefault(name, []).append(value)
                readable += value
            elif value or name not in fields:
                fields[name] = value
        return readable

    def whole(self) -> list[dict[str, Any]]:
        return [fields | {name: "".join(parts) for name, parts in texts.items()} for fields, texts in self._details]

    def _continues(self, fragment: dict[str, Any]) -> bool:
        if not self._details or "data" in fragment:
            return False
        last = self._details[-1][0]
        return not last.get("signature") and all(last.get(key) == fragment.get(key) for key in ("type", "index"))


_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_LEAD = 100
Piece = tuple[Literal["text", "thinking"], str]


class ThinkTags:
    """Splits a leading <think>…</think> out of a model's text, wherever the deltas fall."""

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
