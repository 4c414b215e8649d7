"""What a client would lose of an answer, and putting it back around the words and calls that the client returns."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any
from zlib import crc32

import msgspec

from seamreach.llm.messages import ContentBlock, Message, Opaque, ReplayState, Text, Thinking, ToolCall

State = dict[str, Any] | None


class _Words(msgspec.Struct, tag="words", tag_field="type"):
    """The place of a text block. The text itself is the client's to keep."""

    length: int
    checksum: int


class _Call(msgspec.Struct, tag="call", tag_field="type"):
    id: str


class Capsule(msgspec.Struct):
    """A run of an answer's blocks, from the one at `start`."""

    issuer: str
    turn: dict[str, Any]
    start: int
    slots: list[tuple[Thinking | Opaque | _Words | _Call, State]]

    @classmethod
    def of(cls, blocks: Sequence[ContentBlock], state: ReplayState, start: int = 0) -> "Capsule":
        states = state.blocks[start : len(blocks)]
        slots = [(_slot(block), own) for block, own in zip_longest(blocks[start:], states)]
        return cls(state.issuer, state.turn, start, slots)

    def restore(self, message: Message) -> Message:
        """The message with its reasoning and state. Its text and calls stay as the client sent them."""
        text, read = message.text, 0
        calls = {call.id: call for call in message.tool_calls}
        content: list[tuple[ContentBlock, State]] = []
        for slot, state in self.slots:
            if isinstance(slot, _Words):
                words = text[read : read + slot.length]
                if _checksum(words) != slot.checksum:  # edited or trimmed, so its state no longer fits it
                    words, state = text[read:], None
                content.append((Text(words), state))
                read += len(words)
            elif not isinstance(slot, _Call):
                content.append((slot, state))
            elif call := calls.pop(slot.id, None):
                content.append((call, state))
        if read < len(text):
            content.append((Text(text[read:]), None))
        placed = {id(block) for block, _ in content}
        content += [(call, None) for call in message.tool_calls if id(call) not in placed]
        blocks, states = [block for block, _ in content], [state for _, state in content]
        return Message("assistant", blocks, ReplayState(self.issuer, states, self.turn))


def joined(capsules: Sequence[Capsule]) -> Capsule | None:
    """The runs that follow on from the answer's first block."""
    whole: Capsule | None = None
    for capsule in capsules:
        slots = whole.slots if whole else []
        if capsule.start == len(slots) and (whole is None or capsule.issuer == whole.issuer):
            whole = Capsule(capsule.issuer, capsule.turn, 0, slots + capsule.slots)
    return whole


def _slot(block: ContentBlock) -> Thinking | Opaque | _Words | _Call:
    if isinstance(block, Text):
        return _Words(len(block.text), _checksum(block.text))
    if isinstance(block, ToolCall):
        return _Call(block.id)
    assert isinstance(block, Thinking | Opaque)
    return block


def _checksum(text: str) -> int:
    return crc32(text.encode(errors="replace"))
