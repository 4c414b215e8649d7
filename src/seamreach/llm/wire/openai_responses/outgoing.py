"""Writes chunks as a Responses answer: one item at a time, and then a snapshot of them all.

An item is closed only when the next starts or the answer ends, so that one cut by a limit is marked `incomplete`.
After a failure the last item stays open: some clients run a call as soon as it closes.
"""

from collections.abc import Iterable
from time import time
from typing import Any

from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart, Failure, Finish, OutputBlock, StreamChunk, Usage
from seamreach.llm.messages import Image, Opaque, Text, Thinking, ToolCall
from seamreach.llm.wire.answering import Encoder, ToolForm, custom_input, dump, is_plain_refusal
from seamreach.llm.wire.losses import carries
from seamreach.llm.wire.openai_chat.outgoing import openai_error
from seamreach.llm.wire.parts import Json, present
from seamreach.llm.wire.sources import RESPONSES, as_annotation

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter", "pause": "steered"}
# For each type of item, and a refusal: the family of its deltas, the field of their `.done`, and their other fields.
_STREAMS: dict[str, tuple[str, str, Json]] = {
    "message": ("output_text", "text", {"content_index": 0, "logprobs": []}),
    "refusal": ("refusal", "refusal", {"content_index": 0}),
    "reasoning": ("reasoning_summary_text", "text", {"summary_index": 0}),
    "function_call": ("function_call_arguments", "arguments", {}),
    "custom_tool_call": ("custom_tool_call_input", "input", {}),
}
# For the items that have parts: the family of the events around a part, the item's field, and the index's name.
_PARTS = {
    "message": ("content_part", "content", "content_index"),
    "reasoning": ("reasoning_summary_part", "summary", "summary_index"),
}


class ResponsesEncoder(Encoder):
    """Writes an answer as Responses events, or as one response."""

    id_prefix = "resp_"
    takes_comments = True
    _has_call = False
    _text_length = 0
    """Of the messages so far. A source's span counts from the first, and an annotation's from its own."""

    def _open(self) -> None:
        self._created, self._sequence = int(time()), 0
        self._output: list[Json] = []
        self._frame = b""  # a delta event of the open item, up to its sequence number
        self._where: Json = {}
        self._ended: BlockEnd | None = None
        for name in ("created", "in_progress"):
            self._event(f"response.{name}", response=self._response("in_progress", []))

    def _start(self, chunk: BlockStart) -> None:
        self._close("completed")
        self._has_call |= chunk.kind == "tool_call"
        if chunk.kind in ("opaque", "image"):
            return
        empty: dict[str, OutputBlock] = {"text": Text("", is_refusal=chunk.is_refusal), "thinking": Thinking("")}
        item = self._item(chunk.index, empty.get(chunk.kind) or ToolCall(chunk.id or "", chunk.name or "", ""))
        item["status"] = "in_progress"
        item.pop("encrypted_content", None)
        self._where = {"item_id": item["id"], "output_index": len(self._output)}
        parts = _PARTS.get(item["type"])
        bare = item | {parts[1]: []} if parts else item
        self._event("response.output_item.added", output_index=len(self._output), item=bare)
        self._part_event("added", item)
        if item["type"] != "custom_tool_call":  # its input can be unwrapped only once it is whole
            self._frame_deltas("refusal" if chunk.is_refusal else item["type"])

    def _frame_deltas(self, item_type: str) -> None:
        family, _, fields = _STREAMS[item_type]
        name = f"response.{family}.delta"
        head = dump({"type": name} | self._where | fields)[:-1]
        self._frame = b'event: %b\ndata: %b,"sequence_number":' % (name.encode(), head)

    def resume(self, sent: Iterable[StreamChunk], events: list[Json]) -> None:
        super().resume(sent, events)
        self._id, self._ended = events[0]["response"]["id"], None
        self._sequence = (events[-1].get("sequence_number") or len(events)) + 1
        self._output = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        added = [event for event in events if event["type"] == "response.output_item.added"]
        is_refusal = b"response.refusal" in self._frame
        if self._frame and (item := added[-1]["item"])["type"] in _STREAMS:
            self._where = {"item_id": item.get("id"), "output_index": added[-1]["output_index"]}
            self._frame_deltas("refusal" if is_refusal else item["type"])

    def _delta(self, chunk: BlockDelta) -> None:
        if self._frame:
            self._out.append(b'%b%d,"delta":%b}\n\n' % (self._frame, self._sequence, dump(chunk.delta)))
            self._sequence += 1

    def _end(self, chunk: BlockEnd) -> None:
        self._frame = b""
        self._ended = chunk if carries(RESPONSES, chunk.block) else None

    def _close(self, status: str) -> None:
        ended, self._ended = self._ended, None
        if ended is None:
            return
        block, item = ended.block, self._item(ended.index, ended.block, status)
        if isinstance(block, Opaque | Image):
            self._event("response.output_item.added", output_index=len(self._output), item=item)
        else:
            kind = "refusal" if isinstance(block, Text) and block.is_refusal else item["type"]
            family, field, fields = _STREAMS[kind]
            item["id"] = self._where["item_id"]
            whole = item[field] if isinstance(block, ToolCall) else block.text
            if item["type"] == "custom_tool_call":
                self._event(f"response.{family}.delta", **self._where, delta=whole)
            for position, note in enumerate(item["content"][0]["annotations"] if kind == "message" else ()):
                where = self._where | {"content_index": 0, "annotation_index": position}
                self._event("response.output_text.annotation.added", **where, annotation=note)
            named = {"name": item["name"]} if item["type"] == "function_call" else {}
            self._event(f"response.{family}.done", **self._where, **fields, **named, **{field: whole})
            self._part_event("done", item)
        self._event("response.output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def _finish(self, finish: Finish) -> None:
        status = self._status(finish)
        self._close(status)
        self._event(f"response.{status}", response=self._final(self._output, finish))

    def _fail(self, error: Json) -> None:
        # SDKs raise on the nested form of the first event, and Codex reads only the second.
        detail = error["error"]
        said = {"code": detail["code"] or detail["type"], "message": detail["message"]}
        self._event("error", **said, param=None, error=detail)
        self._event("response.failed", response=self._response("failed", self._output) | {"error": said})

    def _document(self, blocks: dict[int, OutputBlock], finish: Finish) -> Json:
        self._created, last = int(time()), max(blocks, default=0)
        self._has_call = any(isinstance(block, ToolCall) for block in blocks.values())
        output = [
            self._item(index, block, self._status(finish) if index == last else "completed")
            for index, block in blocks.items()
            if carries(RESPONSES, block)
        ]
        return self._final(output, finish)

    @staticmethod
    def _error(failure: Failure) -> tuple[int, Json]:
        return openai_error(failure)

    def _item(self, index: int, block: OutputBlock, status: str = "completed") -> Json:
        if isinstance(block, Opaque):
            return block.data
        suffix = f"{self._id.removeprefix(self.id_prefix)}{index:04}"
        if isinstance(block, Image):
            encoding = (block.media_type or "").removeprefix("image/").removesuffix("+xml")
            fields = {"status": "completed", "result": block.data, "output_format": encoding}
            return {"type": "image_generation_call", "id": f"ig_{suffix}", **fields}
        if isinstance(block, Text):
            notes = [note for source in block.sources if (note := as_annotation(source, self._text_length))]
            self._text_length += len(block.text)
            said = {"type": "output_text", "text": block.text, "annotations": notes}
            content = [{"type": "refusal", "refusal": block.text} if block.is_refusal else said]
            return {"type": "message", "id": f"msg_{suffix}", "status": status, "role": "assistant", "content": content}
        if isinstance(block, Thinking):
            summary = [{"type": "summary_text", "text": block.text}]
            state = self._signatures.get(index)
            return {"type": "reasoning", "id": f"rs_{suffix}", "summary": summary, "encrypted_content": state}
        form = self._tool_forms.get(block.name) or ToolForm(block.name)
        call = {"call_id": block.id, "name": form.name, "status": status}
        if form.namespace:
            call["namespace"] = form.namespace
        if form.freeform:
            return {"type": "custom_tool_call", "id": f"ctc_{suffix}", **call, "input": custom_input(block)}
        return {"type": "function_call", "id": f"fc_{suffix}", **call, "arguments": block.arguments}

    def _final(self, output: list[Json], finish: Finish) -> Json:
        status = self._status(finish)
        details = {"reason": _INCOMPLETE[finish.reason]} if status == "incomplete" else None
        return self._response(status, output) | present(incomplete_details=details, service_tier=finish.service_tier)

    def _status(self, finish: Finish) -> str:
        is_complete = finish.reason not in _INCOMPLETE or (is_plain_refusal(finish) and not self._has_call)
        return "completed" if is_complete else "incomplete"

    def _response(self, status: str, output: list[Json]) -> Json:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "model": self._model,
            "status": status,
            "output": output,
            "usage": self._usage and _usage(self._usage),
            "error": None,
            "incomplete_details": None,
            "store": False,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }

    def _part_event(self, moment: str, item: Json) -> None:
        if parts := _PARTS.get(item["type"]):
            family, field, index = parts
            self._event(f"response.{family}.{moment}", **self._where, **{index: 0}, part=item[field][0])

    def _event(self, name: str, /, **fields: Any) -> None:
        event = {"type": name, "sequence_number": self._sequence} | fields
        self._out.append(b"event: %b\ndata: %b\n\n" % (name.encode(), dump(event)))
        self._sequence += 1


def _usage(usage: Usage) -> Json:
    """Every count is a required number, so an unreported one is 0."""
    read, written = usage.input_tokens or 0, usage.output_tokens or 0
    return {
        "input_tokens": read,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": read + written,
    }
