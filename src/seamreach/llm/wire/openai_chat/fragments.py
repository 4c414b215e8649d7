"""Puts together what a Chat Completions server streams in fragments: tool calls, and reasoning.

Neither a call's index nor its id can be trusted alone. Servers put every call at index 0, leave the index out,
move it in mid-call, mint an id for each fragment, give two calls one id, and repeat the name or send it late.
Reasoning comes in `reasoning_details`, or between <think> tags in the text.

"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from seamreach.llm.wire.blocks import MAX_BLOCKS, Block, Blocks
from seamreach.llm.wire.stops import partial_match

_MAX_PARSES = 32


@dataclass(slots=True)
class _Call:
    block: Block
    id: str = ""
    """The id and name as the provider sent them. The block's may have been changed."""
    name: str = ""
    parses: int = 0

    def is_whole(self) -> bool:
        try:
            msgspec.json.decode("".join(self.block.parts), type=msgspec.Raw)
        except msgspec.DecodeError:
            return False
        return True

    def has_closed(self) -> bool:
        """`is_whole`, for use at any fragment: parsing at each one would be quadratic."""
        last = "".join(self.block.parts[-2:])
        if self.parses >= _MAX_PARSES or not last.rstrip().endswith("}"):
            return False
        self.parses += 1
        return self.is_whole()


class Calls:
    """The tool calls of one answer, put together from their fragments."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._all: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._by_id: dict[str, _Call] = {}

    def add(self, index: int | None, call_id: str, name: str, arguments: str) -> Block:
        call = self._continued(index, call_id, name, arguments)
        if call is None:
            here = self._by_index.get(index)
            if here and call_id and (call_id, name, arguments) == (here.id, here.name, "".join(here.block.parts)):
                return here.block  # the whole call again, after its fragments
            self._blocks.end_run()
            self._all.append(call := _Call(self._blocks.new("tool_call")))
        self._by_index[index] = self._by_index[None] = call
        if call_id and not call.id:
            call.id, self._by_id[call_id] = call_id, call
        if name and not call.name:
            call.name = call.block.name = name
            call.block.id = call.id
            self._blocks.start(call.block)
        self._blocks.add(call.block, arguments)
        return call.block

    def all_complete(self) -> bool:
        return all(call.name and call.is_whole() for call in self._all if call.name or call.block.parts)

    def _continued(self, index: int | None, call_id: str, name: str, arguments: str) -> _Call | None:
        """The call that this fragment adds to, or None if it starts one."""
        here = self._by_index.get(index)
        if here and not name and not call_id:
            return here
        same_id = here if here and call_id and here.id == call_id else self._by_id.get(call_id)
        call = same_id or here or self._by_index.get(None)
        if call is None or (name and call.name and name != call.name):
            return None
        opens_object = arguments.lstrip().startswith("{")
        new_id = bool(call_id and call.id and not same_id)
        new_index = here is None
        if arguments and not opens_object:  # the middle of some arguments, unless none are under way
            claims_to_be_new = name and (new_id or new_index)
            return (
                None
                if claims_to_be_new and (arguments.isspace() or not call.block.parts or call.has_closed())
                else call
            )
        if name and call.name:
            return None if new_id or new_index or (opens_object and call.has_closed()) else call
        if same_id or not (new_id or new_index):
            return call
        # Something is new, and the name cannot tell. It is another call if this one has nothing more to come.
        return None if (new_index and call_id) or (new_id and name) or call.has_closed() else call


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
