"""Reads a Responses stream. Any event may be missing, so an item opens on first sight and is merged with the
final snapshot."""

from collections import deque
from typing import Any, ClassVar

import msgspec

from seamreach.llm.chunks import BlockKind, FailureKind, FinishReason, Usage
from seamreach.llm.wire.blocks import Block
from seamreach.llm.wire.decoder import Counts, Decoder

_KINDS: dict[str, BlockKind] = {"message": "text", "reasoning": "thinking", "function_call": "tool_call"}
_DELTAS: dict[str, BlockKind] = {
    "response.output_text.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.reasoning.delta": "thinking",
    "response.function_call_arguments.delta": "tool_call",
}
_TERMINALS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class _Part(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None
    annotations: list[Any] | None = None


class _Item(msgspec.Struct):
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | dict[str, Any] | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None


class _Incomplete(msgspec.Struct):
    reason: str | None = None


class _Response(msgspec.Struct):
    id: str | None = None
    status: str | None = None
    output: list[dict[str, Any]] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    incomplete_details: _Incomplete | None = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: Any = None
    item_id: str | None = None
    output_index: int | None = None
    item: dict[str, Any] | None = None
    response: _Response | None = None
    arguments: Any = None
    text: Any = None
    error: Any = None


_read_event = msgspec.json.Decoder(_Event).decode


class ResponsesDecoder(Decoder):
    REASONS: ClassVar[dict[str, FinishReason]] = {
        "completed": "stop",
        "content_filter": "content_filter",
        "steered": "pause",
        **dict.fromkeys(["max_output_tokens", "max_tokens", "max_messages", "reasoning_deadline_exceeded"], "length"),
    }
    FAILED_REASONS: ClassVar[dict[str, FailureKind]] = {"failed": "server"}

    def begin(self) -> None:
        self._counts = Counts()
        self._items: dict[tuple[BlockKind, str | int | None], Block] = {}
        """By kind and each thing that names an item: its id, its call id, its index, and None for the latest."""
        self._streamed: list[Block] = []
        self._refused = False

    def read_event(self, payload: bytes) -> None:
        if payload == b"[DONE]":
            self.finish()
            return
        event = _read_event(payload)
        if (kind := _DELTAS.get(event.type)) and type(event.delta) is str:
            self.blocks.add(self._items.get((kind, event.item_id)) or self._block_of(kind, event), event.delta)
        elif event.type == "error" or event.error:
            raise self.error(payload)
        elif event.item and event.type in ("response.output_item.added", "response.output_item.done"):
            self._read_item(event.item, event.output_index, done=event.type.endswith("done"))
        elif event.response:
            self.blocks.response_id = event.response.id or ""
            if event.type in _TERMINALS:
                self._read_response(event.response, event.type.removeprefix("response."))
                self.finish()
        else:
            self._read_rare_event(event)

    def read_whole(self, body: bytes) -> None:
        self._read_response(msgspec.json.decode(body, type=_Response), None)

    def reason(self) -> FinishReason | None:
        reason = super().reason()
        # llama.cpp calls an answer complete when the limit has cut it.
        if reason == "stop" and self._counts.first("output_tokens") == (self.draft.request.max_tokens or -1):
            return "length"
        return "content_filter" if reason and self._refused else reason

    def usage(self) -> Usage | None:
        first = self._counts.first
        if not self._counts:
            return None
        return Usage(
            first("input_tokens"),
            first("output_tokens"),
            first("input_tokens_details.cached_tokens"),
            first("input_tokens_details.cache_write_tokens"),
            first("output_tokens_details.reasoning_tokens"),
        )

    def _read_rare_event(self, event: _Event) -> None:
        if event.type == "response.refusal.delta" and isinstance(event.delta, str):
            self._refused = True
            self.blocks.add(self._block_of("text", event), event.delta)
        elif event.type == "response.function_call_arguments.done" and isinstance(event.arguments, str):
            self.blocks.complete(self._block_of("tool_call", event), event.arguments)
        elif event.type == "response.output_text.done" and isinstance(event.text, str):
            self.blocks.complete(self._block_of("text", event), event.text)
        elif event.type in ("keepalive", "ping"):
            self.events -= 1

    def _block_of(self, kind: BlockKind, event: _Event) -> Block:
        return self._find(kind, [event.item_id], event.output_index)

    def _find(self, kind: BlockKind, ids: list[str | None], index: int | None, *, fresh: bool = False) -> Block:
        names: list[str | int | None] = [name for name in ids if name]
        block = next((self._items[kind, name] for name in names if (kind, name) in self._items), None)
        # Some servers change an item's id with every event, so the index is the second witness.
        if block is None and not fresh and (index is not None or not names):
            block = self._items.get((kind, index))
            if block and block.ended:
                return block
        if block is None or (fresh and block.ended):
            self._streamed.append(block := self.blocks.new(kind))
        for name in (*names, index, None):
            self._items[kind, name] = block
        return block

    def _read_item(self, raw: dict[str, Any], index: int | None, *, done: bool) -> None:
        kind, item = _typed(raw)
        if kind == "opaque" and not done:
            return
        block = self._find(kind, [item.id, item.call_id], index, fresh=not done or kind == "opaque")
        if done:
            self._settle(block, item, raw)
        elif kind == "tool_call":
            self._name(block, item)
            block.state["opening"] = _arguments(item)

    def _read_response(self, response: _Response, terminal: str | None) -> None:
        self._counts.update(response.usage or {})
        if response.error:
            raise self.error({"error": response.error})
        items = [(*_typed(raw), raw) for raw in response.output or ()]
        known = [self._items.get((k, i.id or "")) or self._items.get((k, i.call_id or "")) for k, i, _ in items]
        unclaimed: dict[BlockKind, deque[Block]] = {}
        claimed = set(known)
        for streamed in self._streamed:
            if streamed not in claimed:
                unclaimed.setdefault(streamed.kind, deque()).append(streamed)
        for (kind, item, raw), block in zip(items, known, strict=True):
            block = block or (unclaimed[kind].popleft() if unclaimed.get(kind) else self.blocks.new(kind))
            self._settle(block, item, raw)
        for block in self._streamed:
            if block.kind == "tool_call":
                self.blocks.complete(block, block.state.pop("opening", ""))
        details = response.incomplete_details
        status = terminal if terminal in ("incomplete", "failed") else response.status or terminal
        self.raw_reason = (details and details.reason) or status

    def _settle(self, block: Block, item: _Item, raw: dict[str, Any]) -> None:
        if block.ended:
            # Reasoning may be encrypted anew in the snapshot. The first form is the one known to be accepted.
            if block.kind == "thinking" and raw.get("encrypted_content"):
                block.state.setdefault("encrypted_content", raw["encrypted_content"])
            return
        parts = [*(item.summary or ()), *(item.content or ())]
        whole = "".join([part.text or part.refusal or "" for part in parts])
        self._refused |= any(part.refusal for part in parts)
        if block.kind == "tool_call":
            self._name(block, item)
            whole = _arguments(item) or block.state.get("opening", "")
        if block.kind == "opaque":
            block.state = raw
        elif block.kind == "thinking":
            block.state = {key: value for key, value in raw.items() if value and key not in ("type", "status")}
        else:
            block.state = {key: raw[key] for key in ("id", "phase", "namespace") if raw.get(key)}
            if annotations := [note for part in parts for note in part.annotations or ()]:
                block.state["annotations"] = annotations
        self.blocks.complete(block, whole)
        self.blocks.end(block)

    def _name(self, block: Block, item: _Item) -> None:
        if item.name and not block.name:
            block.id, block.name = item.call_id or item.id or "", item.name
            self.blocks.start(block)


def _typed(raw: dict[str, Any]) -> tuple[BlockKind, _Item]:
    kind = _KINDS.get(str(raw.get("type")), "opaque")
    return kind, _Item(id=str(raw.get("id") or "")) if kind == "opaque" else msgspec.convert(raw, _Item)


def _arguments(item: _Item) -> str:
    return msgspec.json.encode(item.arguments).decode() if isinstance(item.arguments, dict) else item.arguments or ""
