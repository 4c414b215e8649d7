"""Replay tokens: the parts of an answer that a client would lose, encrypted so that only the gateway reads them.

The JSON of a `ReplayRecord` and both token formats are stored formats.
"""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from hashlib import shake_256
from itertools import zip_longest
from typing import Any
from zlib import crc32

import msgspec

from seamreach.llm.messages import ContentBlock, Message, Opaque, ReplayState, Text, Thinking, ToolCall

PREFIX = "SRv2"
"""Starts each token. It is four base64 characters, as clients expect a signature to be base64."""
_V1_PREFIX = "SRv1"
_V1_TAG_BYTES = 32

_BlockState = dict[str, Any] | None


class _TextSlot(msgspec.Struct, tag="words", tag_field="type"):
    """Marks where a text block stood. The client keeps the text."""

    length: int
    checksum: int


class _CallSlot(msgspec.Struct, tag="call", tag_field="type"):
    """Marks where a tool call stood. The client keeps the call."""

    id: str


class ReplayRecord(msgspec.Struct):
    """The reasoning and replay state of an answer's blocks, from the block at `start` on."""

    issuer: str
    turn: dict[str, Any]
    start: int
    slots: list[tuple[Thinking | Opaque | _TextSlot | _CallSlot, _BlockState]]

    @classmethod
    def of(cls, blocks: Sequence[ContentBlock], state: ReplayState, start: int = 0) -> "ReplayRecord":
        """The record of `blocks[start:]`."""
        states = state.blocks[start : len(blocks)]
        slots = [(_slot(block), own) for block, own in zip_longest(blocks[start:], states)]
        return cls(state.issuer, state.turn, start, slots)

    def restore(self, message: Message) -> Message:
        """The message with the reasoning and state that the client dropped. What the client sent stays as it is."""
        if not self._is_about(message):
            return message
        text, read = message.text, 0
        own = [block for block in message.content if not isinstance(block, Text | Thinking | ToolCall)]
        calls = {call.id: call for call in message.tool_calls}
        content: list[tuple[ContentBlock, _BlockState]] = []
        for slot, state in self.slots:
            if isinstance(slot, _TextSlot):
                words = text[read : read + slot.length]
                if _checksum(words) != slot.checksum:  # The client changed the text, so the state no longer fits.
                    words, state = text[read:], None
                content.append((Text(words), state))
                read += len(words)
            elif isinstance(slot, Opaque):
                sent = next((block for block in own if _identity(block) == _identity(slot)), None)
                if sent or "call_id" not in slot.data:  # A call for the client to run is never added.
                    content.append((sent or slot, state))
            elif isinstance(slot, Thinking):
                content.append((slot, state))
            elif call := calls.pop(slot.id, None):
                content.append((call, state))
        if read < len(text):
            content.append((Text(text[read:]), None))
        markers = [block.cache for block in message.content if isinstance(block, Text) and block.cache]
        if markers and (texts := [block for block, _ in content if isinstance(block, Text)]):
            texts[-1].cache = markers[-1]
        placed = {id(block) for block, _ in content}
        content += [(call, None) for call in [*own, *message.tool_calls] if id(call) not in placed]
        blocks, states = [block for block, _ in content], [state for _, state in content]
        return Message("assistant", blocks, ReplayState(self.issuer, states, self.turn))

    def _is_about(self, message: Message) -> bool:
        """False if the client holds a vendor's signature, or a provider's block, that is from another answer."""
        signatures = {signature_in(state) for _, state in self.slots if state}
        blocks = [_identity(slot) for slot, _ in self.slots if isinstance(slot, Opaque)]
        sent = [signature for _, state in message.with_states() if (signature := signature_in(state))]
        if any(signature.startswith((PREFIX, _V1_PREFIX)) for signature in sent):
            return True
        return signatures.issuperset(sent) and all(
            _identity(block) in blocks for block in message.content if isinstance(block, Opaque)
        )


def signature_in(state: dict[str, Any]) -> str | None:
    signature = state.get("signature") or state.get("encrypted_content")
    return signature if isinstance(signature, str) else None


def _identity(block: ContentBlock) -> object:
    """What marks a provider's block as the same, although an SDK has added or removed its empty fields."""
    if not isinstance(block, Opaque):
        return block
    return [block.data.get(name) for name in ("type", "call_id", "id", "tool_use_id", "data")]


_decode = msgspec.json.Decoder(ReplayRecord).decode


class TokenCipher:
    """Turns records into tokens and back with AES-SIV, under a key that is derived for one `holder`."""

    def __init__(self, secret: bytes, holder: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        self._secret = secret
        self._holder = holder
        self._cipher = AESSIV(hmac.digest(secret, b"aes-siv " + holder, "sha512"))

    def encrypt(self, record: ReplayRecord) -> str:
        return PREFIX + b64encode(self._cipher.encrypt(msgspec.json.encode(record), None)).decode()

    def decrypt(self, tokens: Iterable[str]) -> ReplayRecord | None:
        """Joins the records of one answer's tokens, as far as they follow on from its first block."""
        whole: ReplayRecord | None = None
        for record in map(_decode, filter(None, map(self._plaintext, tokens))):
            slots = whole.slots if whole else []
            if record.start == len(slots) and (whole is None or record.issuer == whole.issuer):
                whole = ReplayRecord(record.issuer, record.turn, 0, slots + record.slots)
        return whole

    def _plaintext(self, token: str) -> bytes | None:
        """None for a token that was changed, made up, or made for another holder."""
        from cryptography.exceptions import InvalidTag

        prefix, text = token[: len(PREFIX)], token[len(PREFIX) :]
        try:
            if prefix == _V1_PREFIX:
                return self._v1_plaintext(b64decode(text, validate=True))
            return self._cipher.decrypt(b64decode(text, validate=True), None) if prefix == PREFIX else None
        except (ValueError, InvalidTag):
            return None

    def _v1_plaintext(self, data: bytes) -> bytes | None:
        """Reads the `SRv1` format, in which an HMAC of the plaintext is both the tag and the key stream's seed."""
        tag, masked = data[:_V1_TAG_BYTES], data[_V1_TAG_BYTES:]
        tag_key, stream_key = (hmac.digest(self._secret, use + self._holder, "sha256") for use in (b"tag ", b"stream "))
        mask = shake_256(stream_key + tag).digest(len(masked))
        plaintext = (int.from_bytes(masked) ^ int.from_bytes(mask)).to_bytes(len(masked))
        return plaintext if hmac.compare_digest(tag, hmac.digest(tag_key, plaintext, "sha256")) else None


def _slot(block: ContentBlock) -> Thinking | Opaque | _TextSlot | _CallSlot:
    if isinstance(block, Text):
        return _TextSlot(len(block.text), _checksum(block.text))
    if isinstance(block, ToolCall):
        return _CallSlot(block.id)
    assert isinstance(block, Thinking | Opaque)
    return block


def _checksum(text: str) -> int:
    return crc32(text.encode(errors="replace"))
