"""Writes chunks as a Messages answer. Its blocks never overlap, and it has no place for an image."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from seamreach.llm.chunks import (
    BlockDelta,
    BlockEnd,
    BlockStart,
    Failure,
    FailureKind,
    Finish,
    OutputBlock,
    StreamChunk,
    Usage,
)
from seamreach.llm.messages import Opaque, Text, Thinking, ToolCall
from seamreach.llm.wire.answering import Encoder, arguments_object, dump, whole_arguments, worded
from seamreach.llm.wire.losses import carries
from seamreach.llm.wire.parts import present
from seamreach.llm.wire.sources import MESSAGES, as_citation

_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "pause": "pause_turn",
}
_FINER_REASONS = {("stop", "stop_sequence"), ("length", "model_context_window_exceeded")}
_ERRORS: dict[FailureKind, tuple[int, str]] = {
    "auth": (401, "authentication_error"),
    "denied": (403, "permission_error"),
    "quota": (402, "billing_error"),
    "budget": (402, "billing_error"),
    "rate_limit": (429, "rate_limit_error"),
    "overloaded": (529, "overloaded_error"),
    "server": (500, "api_error"),
    "network": (502, "api_error"),
    "timeout": (504, "timeout_error"),
    "protocol": (502, "api_error"),
    "unknown": (500, "api_error"),
    "context_overflow": (400, "invalid_request_error"),
    "content_filter": (400, "invalid_request_error"),
    "invalid_request": (400, "invalid_request_error"),
    "not_found": (404, "not_found_error"),
}
_DELTAS = {
    "text": b'"text_delta","text":',
    "thinking": b'"thinking_delta","thinking":',
    "tool_call": b'"input_json_delta","partial_json":',
    "signature": b'"signature_delta","signature":',
}
_DELTA_END = b"}}\n\n"


class MessagesEncoder(Encoder):
    """Writes an answer as Messages events, or as one message."""

    id_prefix = "msg_"
    cites_blocks = True
    takes_comments = True
    heartbeat = b'event: ping\ndata: {"type":"ping"}\n\n'

    def _open(self) -> None:
        self._frame = b""  # what comes before the text of each delta of the open block
        self._position = 0
        self._event("message_start", message=self._message([], _usage(Usage())))

    def resume(self, sent: Iterable[StreamChunk], events: list[dict[str, Any]]) -> None:
        super().resume(sent, events)
        position = sum(event["type"] == "content_block_stop" for event in events)
        self._frame = self._frame.replace(b'"index":%d,' % self._position, b'"index":%d,' % position)
        self._position = position

    def _delta(self, chunk: BlockDelta) -> None:
        if self._frame:
            self._out += (self._frame, dump(chunk.delta), _DELTA_END)

    def _end(self, chunk: BlockEnd) -> None:
        if not carries(MESSAGES, chunk.block):
            return
        if isinstance(chunk.block, Opaque):
            self._write_opaque(chunk.block)
            return
        if signature := self._signatures.get(chunk.index):
            self._write_delta("signature", signature)
        for citation in _citations(chunk.block):
            delta = {"type": "citations_delta", "citation": citation}
            self._event("content_block_delta", index=self._position, delta=delta)
        self._stop()

    def _start(self, start: BlockStart) -> None:
        if start.kind in ("opaque", "image"):
            return
        empty: dict[str, Any] = {
            "text": {"type": "text", "text": ""},
            "thinking": {"type": "thinking", "thinking": "", "signature": ""},
            "tool_call": {"type": "tool_use", "id": start.id, "name": start.name, "input": {}},
        }
        self._event("content_block_start", index=self._position, content_block=empty[start.kind])
        self._frame = self._delta_frame(start.kind)

    def _write_opaque(self, block: Opaque) -> None:
        arguments = block.data.get("input")
        empty = block.data if arguments is None else block.data | {"input": {}}
        self._event("content_block_start", index=self._position, content_block=empty)
        if arguments is not None:
            self._write_delta("tool_call", dump(arguments).decode())
        self._stop()

    def _stop(self) -> None:
        self._event("content_block_stop", index=self._position)
        self._frame = b""
        self._position += 1

    def _finish(self, finish: Finish) -> None:
        self._event("message_delta", delta=_ending(finish), usage=_usage(self._usage or Usage(), finish))
        self._event("message_stop")

    def _fail(self, error: dict[str, Any]) -> None:
        self._event("error", error=error["error"])

    def _document(self, blocks: dict[int, OutputBlock], finish: Finish) -> dict[str, Any]:
        content = [
            _content(block, self._signatures.get(index, ""))
            for index, block in blocks.items()
            if carries(MESSAGES, block)
        ]
        return self._message(content, _usage(self._usage or Usage(), finish)) | _ending(finish)

    @staticmethod
    def _error(failure: Failure) -> tuple[int, dict[str, Any]]:
        status, kind = _ERRORS[failure.kind]
        error: dict[str, Any] = {"type": kind, "message": worded(failure, "prompt is too long")}
        if failure.kind == "content_filter":
            error["details"] = {"error_code": "content_filter"}  # it shares its type with every bad request
        return status, {"type": "error", "error": error}

    def _message(self, content: list[dict[str, Any]], usage: dict[str, Any]) -> dict[str, Any]:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage,
        }

    def _event(self, name: str, **fields: Any) -> None:
        self._out.append(b"event: %b\ndata: %b\n\n" % (name.encode(), dump({"type": name} | fields)))

    def _write_delta(self, kind: str, text: str) -> None:
        self._out += (self._delta_frame(kind), dump(text), _DELTA_END)

    def _delta_frame(self, kind: str) -> bytes:
        frame = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b'
        return frame % (self._position, _DELTAS[kind])


class ClientMessagesEncoder(MessagesEncoder):
    """Writes a translated answer for the gateway's clients, where a stream with a broken call ends as cut.

    Anthropic's SDKs complete half-written arguments, and would run the call after a `tool_use`.
    """

    _has_broken_call = False

    def _end(self, chunk: BlockEnd) -> None:
        self._has_broken_call |= isinstance(chunk.block, ToolCall) and whole_arguments(chunk.block) is None
        super()._end(chunk)

    def _finish(self, finish: Finish) -> None:
        is_cut = self._has_broken_call and finish.reason == "tool_calls"
        super()._finish(replace(finish, reason="length") if is_cut else finish)


def _ending(finish: Finish) -> dict[str, Any]:
    if finish.reason == "stop" and finish.stop_sequence:
        return {"stop_reason": "stop_sequence", "stop_sequence": finish.stop_sequence}
    reason = finish.raw_reason if (finish.reason, finish.raw_reason) in _FINER_REASONS else _REASONS[finish.reason]
    return {"stop_reason": reason, "stop_sequence": None}


def _citations(block: OutputBlock) -> list[dict[str, Any]]:
    sources = block.sources if isinstance(block, Text) else ()
    # Spans are lost here, so a page that is cited for several of them is named once.
    return list({dump(citation): citation for citation in map(as_citation, sources) if citation}.values())


def _content(block: OutputBlock, signature: str) -> dict[str, Any]:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text} | present(citations=_citations(block))
    if isinstance(block, Thinking):
        return {"type": "thinking", "thinking": block.text, "signature": signature}
    if isinstance(block, Opaque):
        return block.data
    assert isinstance(block, ToolCall)
    return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments_object(block)}


def _usage(usage: Usage, finish: Finish | None = None) -> dict[str, Any]:
    """Here `input_tokens` leaves out cached tokens. It and `output_tokens` are required, so unreported is 0."""
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    counts: dict[str, Any] = {
        "input_tokens": max((usage.input_tokens or 0) - cached, 0),
        "output_tokens": usage.output_tokens or 0,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    }
    if usage.reasoning_tokens is not None:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    if finish and finish.service_tier:
        counts["service_tier"] = "standard" if finish.service_tier == "default" else finish.service_tier
    return counts
