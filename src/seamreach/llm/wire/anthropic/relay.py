"""Relays a Messages answer. Anthropic's SDK needs every block started, numbered in order, and stopped."""

from contextlib import suppress

import msgspec

from seamreach.core import exact_json
from seamreach.llm.chunks import FinishReason
from seamreach.llm.wire.anthropic.response import MessagesDecoder, MessagesEvent, is_known
from seamreach.llm.wire.blocks import Block
from seamreach.llm.wire.relay import Json, Relay

_EMPTY_BLOCKS: dict[str, Json] = {
    "text": {"type": "text", "text": ""},
    "thinking": {"type": "thinking", "thinking": "", "signature": ""},
}
_DELTA_TYPES = {
    "text": "text_delta",
    "thinking": "thinking_delta",
    "signature": "signature_delta",
    "partial_json": "input_json_delta",
    "citation": "citations_delta",
}
_USUAL_DELTAS = frozenset(_DELTA_TYPES.values())
_ENDING = ("stop_reason", "stop_sequence", "stop_details")


class MessagesRelay(Relay, MessagesDecoder):
    """Numbers the blocks as the decoder tells them apart, and adds the events that a server left out."""

    def begin(self) -> None:
        super().begin()
        self._positions: dict[Block, int] = {}
        """The blocks that are open for the client."""
        self._started = 0
        self._has_message = self._has_stop = False

    def read_event(self, payload: bytes) -> MessagesEvent:
        self.current = None
        event = super().read_event(payload)
        kind, block = event.type, self.current
        if event.delta and event.delta.type in _USUAL_DELTAS and block and self._positions.get(block) == event.index:
            self.keep(payload, kind)
        elif kind != "ping" and kind:
            self._relay(event, payload if is_known(event) else self.without_secrets(payload), block)
        return event

    def reason(self) -> FinishReason | None:
        """A reason that we do not know reaches the client as it is, and is recorded as unfinished."""
        return super().reason() or ("pause" if self.raw_reason not in (None, *self.FAILED_REASONS) else None)

    def _relay(self, event: MessagesEvent, payload: bytes, block: Block | None) -> None:
        kind, changes = event.type, Json()
        if kind == "message_start":
            message = exact_json.decode(payload).get("message")
            if self._has_message or not isinstance(message, dict):
                return
            self._has_message, self._started = True, len(message.get("content") or ())
            if not (message.get("usage") and isinstance(message.get("content"), list)):
                changes["message"] = message | {
                    name: message.get(name) or _message()[name] for name in ("usage", "content")
                }
        elif not self._has_message:
            self._has_message = True
            self.keep_new({"type": "message_start", "message": _message()})
        if kind in ("content_block_start", "content_block_delta", "content_block_stop"):
            if block is None or (kind == "content_block_stop" and block not in self._positions):
                return
            changes = self._block_changes(event, block)
            if event.delta and not event.delta.type:
                delta = exact_json.decode(payload)["delta"]
                changes["delta"] = delta | {"type": next(filter(None, map(_DELTA_TYPES.get, delta)), None)}
        elif kind == "message_delta":
            self._stop_blocks(only_ended=self.raw_reason is None)
            if not event.usage:
                changes["usage"] = {"output_tokens": self.counts.first("output_tokens") or 0}
        elif kind == "message_stop":
            self._stop_blocks(only_ended=False)
            self._has_stop = True
        self.keep(exact_json.encode(exact_json.decode(payload) | changes) if changes else payload, kind)

    def _block_changes(self, event: MessagesEvent, block: Block) -> Json:
        changes = Json()
        if block not in self._positions:
            self._stop_blocks(only_ended=True)
            self._positions[block], self._started = self._started, self._started + 1
            if (written := event.content_block) is None:
                start = {"index": self._positions[block], "content_block": _EMPTY_BLOCKS[block.kind]}
                self.keep_new({"type": "content_block_start"} | start)
            else:
                needed = {"id": block.id, "input": written.get("input") or {}} if block.kind == "tool_call" else {}
                if (mended := _EMPTY_BLOCKS.get(block.kind, {}) | written | needed) != written:
                    changes["content_block"] = mended
        position = self._positions.pop(block) if event.type == "content_block_stop" else self._positions[block]
        return changes if position == event.index else changes | {"index": position}

    def _stop_blocks(self, *, only_ended: bool) -> None:
        for block in [block for block in self._positions if block.ended or not only_ended]:
            self.keep_new({"type": "content_block_stop", "index": self._positions.pop(block)})

    def close_events(self) -> None:
        self._stop_blocks(only_ended=False)
        if not self._has_stop:
            self.keep_new({"type": "message_stop"})

    def events_of(self, document: Json) -> list[Json]:
        ending = {name: document.pop(name) for name in _ENDING if name in document}
        if not ending.get("stop_reason"):
            return []
        events: list[Json] = [{"type": "message_start", "message": document | {"content": [], "stop_reason": None}}]
        for index, block in enumerate(document.get("content") or ()):
            start, deltas = _in_deltas(block)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        return [*events, {"type": "message_delta", "delta": ending, "usage": document.get("usage")}]

    def document_of(self, events: list[Json]) -> Json:
        message: Json = {}
        texts: dict[tuple[int, str], list[str]] = {}
        for event in events:
            kind = event.pop("type")
            if kind == "message_start":
                message = event["message"]
            elif kind == "content_block_start":
                message["content"].append(event["content_block"])
            elif kind == "content_block_delta":
                _add_delta(message["content"][event["index"]], event, texts)
            elif kind == "message_delta":
                message["usage"] |= {name: count for name, count in event.pop("usage").items() if count is not None}
                message |= (event.pop("delta", None) or {}) | event
        for (index, name), pieces in texts.items():
            block, text = message["content"][index], "".join(pieces)
            if name != "partial_json":
                block[name] = (block.get(name) or "") + text
            elif text.strip():
                block["input"] = {"INVALID_JSON": text}  # An empty object could pass for a real call.
                with suppress(msgspec.DecodeError):
                    block["input"] = exact_json.decode(text)
        return message


def _message() -> Json:
    usage = {"input_tokens": 0, "output_tokens": 0}
    return {"id": "", "type": "message", "role": "assistant", "model": "", "content": [], "usage": usage}


def _add_delta(block: Json, event: Json, texts: dict[tuple[int, str], list[str]]) -> None:
    for name, value in event["delta"].items():
        if name == "citation":
            block["citations"] = block.get("citations") or []
            block["citations"].append(value)
        elif isinstance(value, str) and name != "type":
            texts.setdefault((event["index"], name), []).append(value)
        elif value is not None and name != "type":
            block[name] = value


def _in_deltas(block: Json) -> tuple[Json, list[Json]]:
    """A block's start and its deltas. Many clients read text and arguments from deltas alone."""
    kind = block.get("type")
    if kind == "tool_use":
        arguments = exact_json.encode(block.get("input") or {}).decode()
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    names = [name for name in _EMPTY_BLOCKS.get(str(kind), ()) if name != "type" and block.get(name)]
    return block | dict.fromkeys(names, ""), [{"type": f"{name}_delta", name: block[name]} for name in names]
