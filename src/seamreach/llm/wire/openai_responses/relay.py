"""Relays a Responses answer. OpenAI's SDK needs each item and part announced, and Codex needs each item closed."""

from dataclasses import dataclass, field

from seamreach.core import exact_json
from seamreach.llm.chunks import FinishReason
from seamreach.llm.wire.blocks import Block
from seamreach.llm.wire.openai_responses.response import KNOWN_PREFIXES, TERMINALS, ResponsesDecoder, ResponsesEvent
from seamreach.llm.wire.relay import Json, Relay

_ITEM_TYPES = {"text": "message", "thinking": "reasoning", "tool_call": "function_call"}
_EMPTY_TEXT = {"type": "output_text", "text": "", "annotations": []}
_EMPTY_ITEMS: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
_UNFINISHED = ("failed", "in_progress", "queued", "cancelled")


@dataclass(slots=True)
class _Announced:
    """An item as the client knows it."""

    index: int
    item: Json
    parts: dict[int, int] = field(default_factory=dict)
    """The position of each part of its content, by the provider's number for it."""
    is_done: bool = False


class ResponsesRelay(Relay, ResponsesDecoder):
    """Numbers the items as the decoder tells them apart, and adds the events that a server left out."""

    def begin(self) -> None:
        super().begin()
        self._announced: dict[Block, _Announced] = {}
        self._by_id: dict[str, _Announced] = {}
        self._sound: tuple[object, ...] = ()
        """The type and place of the last delta, if it needed no mending."""
        self._response: Json | None = None
        self._sequence = 0

    def read_event(self, payload: bytes) -> ResponsesEvent:
        self.current = None
        event = super().read_event(payload)
        self._sequence += 1
        if (event.type, event.item_id, event.output_index, event.content_index, self.current) == self._sound:
            self.keep(payload, event.type)
        elif event.type in ("keepalive", "ping"):
            if self._response is not None:
                # It waits for the next event, as it is no sign of progress.
                self.keep_new(exact_json.decode(self.without_secrets(payload)))
        elif event.type:
            self._relay(event, payload)
        return event

    def reason(self) -> FinishReason | None:
        """A reason that we do not know reaches the client as it is, and is recorded as unfinished."""
        return super().reason() or ("pause" if self.raw_reason not in (None, *_UNFINISHED) else None)

    def _relay(self, event: ResponsesEvent, payload: bytes) -> None:
        kind, changes = event.type, Json()
        if not (is_known := kind.startswith(KNOWN_PREFIXES)):
            payload = self.without_secrets(payload)
        if event.response is not None or self._response is None or kind in TERMINALS:
            changes = self._lifecycle_changes(kind, exact_json.decode(payload)["response"] if event.response else {})
        if self.current is not None and kind not in TERMINALS:
            changes = self._item_changes(event, self.current)
        elif known := self._by_id.get(event.item_id or ""):
            changes = self._place_changes(event, known)
        elif kind.startswith("response.content_part.") and event.output_index not in range(len(self._announced)):
            return  # Its item is announced with its first text.
        elif event.output_index is not None and kind == "response.content_part.added":
            changes = self._place_changes(event, list(self._announced.values())[event.output_index])
        is_delta = kind.endswith(".delta")
        self.has_output |= is_delta or kind.endswith(".partial_image")
        place = (kind, event.item_id, event.output_index, event.content_index, self.current)
        self._sound = place if is_delta and is_known and not changes else ()
        payload = exact_json.encode(exact_json.decode(payload) | changes) if changes else payload
        self.keep(payload, changes.get("type", kind))

    def _lifecycle_changes(self, kind: str, written: Json) -> Json:
        if self._response is None:
            self._response = {"id": written.get("id") or "resp_unknown", "object": "response"} | written
            if kind != "response.created":
                self._add("response.created", response=self._response | {"status": "in_progress", "output": []})
        if not written and kind not in TERMINALS:
            return {}
        response, changes = written | {"id": self._response["id"]}, Json()
        response["output"] = self._closed_items(written) if kind in TERMINALS else written.get("output") or []
        if kind in TERMINALS:
            response.setdefault("status", kind.removeprefix("response.").replace("done", "completed"))
            if self.raw_reason == "completed" and self.reason() == "length":
                response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
                changes["type"] = "response.incomplete"
            elif kind == "response.done":
                changes["type"] = f"response.{response['status']}"
        return changes if response == written else changes | {"response": response}

    def _closed_items(self, response: Json) -> list[Json]:
        """The final output. An item that was only streamed joins it, and one that never closed is closed now."""
        output: list[Json] = response.get("output") or []
        if len(final := dict(zip(self.snapshot, output, strict=False))) < len(output):
            return output  # Some items share an id, so they cannot be told apart.
        for block in [*self._announced, *final]:
            known = self._announced.get(block)
            if block in final:
                final[block] = _with_call(final[block], block)
                if known and known.is_done and known.item.get("id"):  # Copilot gives an item a new id in each event.
                    final[block] = final[block] | {"id": known.item["id"]}
            if known is None:
                known = self._announce(block, final[block])
                self._add("response.output_item.added", output_index=known.index, item=final[block])
            if not known.is_done:
                known.item, known.is_done = final.get(block) or _completed(known.item, block), True
                self._add("response.output_item.done", output_index=known.index, item=known.item)
        if self._announced.keys() <= final.keys():
            return list(final.values())
        return [final.get(block, known.item) for block, known in self._announced.items()]

    def _item_changes(self, event: ResponsesEvent, block: Block) -> Json:
        known, is_added = self._announced.get(block), event.type == "response.output_item.added"
        changes = Json()
        item = _with_call(event.item, block) if event.item else None
        if item and is_added and item.get("type") == "message" and not isinstance(item.get("content"), list):
            item = item | {"content": []}
        if item and is_added and item.get("type") == "function_call" and not isinstance(item.get("arguments"), str):
            item = item | {"arguments": ""}
        if item and known and not is_added and known.item.get("id"):
            item = item | {"id": known.item["id"]}
        if item != event.item:
            changes["item"] = item
        if known is None:
            known = self._announce(block, item or _opening(event.item_id, block))
            if not is_added:
                self._add("response.output_item.added", output_index=known.index, item=known.item)
        elif is_added:  # The SDK refuses a second announcement, so it becomes an event that clients skip.
            known.item, changes["type"] = item or known.item, "response.output_item.updated"
        if item and event.type == "response.output_item.done":
            known.item, known.is_done = item, True
        return changes | self._place_changes(event, known)

    def _place_changes(self, event: ResponsesEvent, known: _Announced) -> Json:
        changes: Json = {} if event.output_index == known.index else {"output_index": known.index}
        part, is_text = event.content_index or 0, event.type.startswith("response.output_text.")
        if part not in known.parts and (is_text or event.type == "response.content_part.added"):
            known.parts[part] = len(known.parts)
            if is_text:
                place = {"item_id": event.item_id, "output_index": known.index, "content_index": known.parts[part]}
                self._add("response.content_part.added", **place, part=_EMPTY_TEXT)
        position = known.parts.get(part, part) if is_text or event.content_index is not None else None
        return changes if position == event.content_index else changes | {"content_index": position}

    def _announce(self, block: Block, item: Json) -> _Announced:
        known = self._announced[block] = _Announced(len(self._announced), item)
        if item.get("type") == "message":
            known.parts = {at: at for at in range(len(item.get("content") or ()))}
        self._by_id[str(item.get("id"))] = known
        return known

    def _add(self, kind: str, **fields: object) -> None:
        self.keep_new({"type": kind, "sequence_number": self._sequence - 1} | fields)

    def events_of(self, document: Json) -> list[Json]:
        if document.get("status") not in ("completed", "incomplete", "failed"):
            return []
        opening: Json = document | {"status": "in_progress", "output": [], "usage": None, "error": None}
        events: list[Json] = [{"type": "response.created", "response": opening}]
        for index, item in enumerate(document.get("output") or ()):
            place = {"item_id": item.get("id"), "output_index": index}
            empty = _EMPTY_ITEMS.get(item.get("type"), {})
            events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
            for position, part in enumerate(item.get("content") or () if "content" in empty else ()):
                where = place | {"content_index": position}
                events.append(
                    {
                        "type": "response.content_part.added",
                        **where,
                        "part": part | ({"text": ""} if "text" in part else {}),
                    }
                )
                if part.get("text"):
                    events.append(
                        {"type": "response.output_text.delta", **where, "delta": part["text"], "logprobs": []}
                    )
            if "arguments" in empty and isinstance(item.get("arguments"), str):
                events.append({"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]})
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        events.append({"type": f"response.{document['status']}", "response": document})
        return [event | {"sequence_number": number} for number, event in enumerate(events)]

    def document_of(self, events: list[Json]) -> Json:
        response: Json = events[-1]["response"]
        return response


def _with_call(item: Json, block: Block) -> Json:
    """A call has the id that it was recorded under, and its arguments as text."""
    if block.kind != "tool_call" or not block.name:
        return item
    is_whole = block.ended and not (isinstance(item.get("arguments"), str) and item["arguments"])
    return item | {"call_id": block.id, "name": block.name} | ({"arguments": "".join(block.parts)} if is_whole else {})


def _opening(item_id: str | None, block: Block) -> Json:
    own: dict[str, Json] = {
        "text": {"role": "assistant", "content": []},
        "thinking": {"summary": []},
        "tool_call": {"call_id": block.id, "name": block.name, "arguments": ""},
    }
    return {"type": _ITEM_TYPES[block.kind], "id": item_id, "status": "in_progress"} | own[block.kind]


def _completed(item: Json, block: Block) -> Json:
    text = "".join(block.parts)
    own: dict[str, Json] = {
        "text": {"content": [_EMPTY_TEXT | {"text": text}]},
        "thinking": {"summary": [{"type": "summary_text", "text": text}] if text else []},
        "tool_call": {"call_id": block.id, "name": block.name, "arguments": text},
    }
    return item | {"status": "completed"} | own.get(block.kind, {})
