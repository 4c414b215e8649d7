"""Chunks to a Chat Completions answer. Opaque blocks have no place here.

Thinking goes in `reasoning_content`, and its signature in `reasoning_details`.
"""

from collections.abc import Iterable
from time import time
from typing import Any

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
from seamreach.llm.messages import Message, Source, Text
from seamreach.llm.wire.answering import Encoder, dump
from seamreach.llm.wire.sources import url_citation

# The protocol has no word for a pause. `length` at least tells the client that the answer is unfinished.
_REASONS = {"pause": "length"}
_ERRORS: dict[FailureKind, tuple[int, str, str | None]] = {
    "auth": (401, "authentication_error", "invalid_api_key"),
    "denied": (403, "permission_error", "denied"),
    "quota": (429, "insufficient_quota", "insufficient_quota"),
    "budget": (429, "insufficient_quota", "budget_exhausted"),
    "rate_limit": (429, "rate_limit_error", "rate_limit_exceeded"),
    "overloaded": (503, "service_unavailable_error", "server_is_overloaded"),
    "server": (500, "server_error", "server_error"),
    "network": (502, "server_error", "network"),
    "timeout": (504, "timeout_error", "timeout"),
    "protocol": (502, "server_error", "protocol"),
    "unknown": (500, "server_error", None),
    "context_overflow": (400, "invalid_request_error", "context_length_exceeded"),
    "content_filter": (400, "invalid_request_error", "content_filter"),
    "invalid_request": (400, "invalid_request_error", None),
    "not_found": (404, "not_found_error", "model_not_found"),
}
_TEXT_FIELDS = {"text": b'{"content":', "thinking": b'{"reasoning_content":'}
_UNFINISHED = b',"finish_reason":null}]}\n\n'


class ChatEncoder(Encoder):
    """Writes an answer as Chat Completions events, or as one completion."""

    id_prefix = "chatcmpl-"
    interleaves = True

    def _open(self) -> None:
        self._head = b"data: " + dump(self._identity("chat.completion.chunk"))[:-1]
        self._choice = self._head + b',"choices":[{"index":0,"delta":'
        self._frames: dict[int, tuple[bytes, bytes]] = {}  # for each open block, what surrounds a delta's text
        self._calls = self._details = 0
        self._sources: list[Source] = []
        self._out += (self._choice, b'{"role":"assistant","content":""}', _UNFINISHED)

    def resume(self, sent: Iterable[StreamChunk], events: list[dict[str, Any]]) -> None:
        self._id = next((event["id"] for event in events if event.get("id")), self._id)
        super().resume(sent, events)

    def _start(self, chunk: BlockStart) -> None:
        if chunk.kind == "tool_call":
            call = {"index": self._calls} | _call(chunk.id, chunk.name, "")
            self._out += (self._choice, dump({"tool_calls": [call]}), _UNFINISHED)
            before = b'{"tool_calls":[{"index":%d,"function":{"arguments":' % self._calls
            self._frames[chunk.index] = (self._choice + before, b"}}]}" + _UNFINISHED)
            self._calls += 1
        elif chunk.kind in _TEXT_FIELDS:
            self._frames[chunk.index] = (self._choice + _TEXT_FIELDS[chunk.kind], b"}" + _UNFINISHED)

    def _delta(self, chunk: BlockDelta) -> None:
        if frame := self._frames.get(chunk.index):
            self._out += (frame[0], dump(chunk.delta), frame[1])

    def _end(self, chunk: BlockEnd) -> None:
        self._frames.pop(chunk.index, None)
        if isinstance(chunk.block, Text):
            self._sources += chunk.block.sources
        if signature := self._signatures.get(chunk.index):
            detail = _detail(self._details, signature)
            self._out += (self._choice, dump({"reasoning_details": [detail]}), _UNFINISHED)
            self._details += 1

    def _finish(self, finish: Finish) -> None:
        # All at once, since OpenAI's SDK cannot join two lists whose entries have no index.
        if self._sources and (annotations := _annotations(self._sources)):
            self._out += (self._choice, dump({"annotations": annotations}), _UNFINISHED)
        self._out += (self._choice, b'{},"finish_reason":', dump(_reason(finish)), b"}]}\n\n")
        if self._stream_usage and self._usage:
            self._out += (self._head, b',"choices":[],"usage":', dump(chat_usage(self._usage)), b"}\n\n")
        self._out.append(b"data: [DONE]\n\n")

    def _fail(self, error: dict[str, Any]) -> None:
        self._out += (b"data: ", dump(error), b"\n\n")

    def _document(self, blocks: dict[int, OutputBlock], finish: Finish) -> dict[str, Any]:
        said = Message("assistant", list(blocks.values()))
        calls = [_call(call.id, call.name, call.arguments) for call in said.tool_calls]
        message: dict[str, Any] = {
            "role": "assistant",
            "content": said.text or (None if calls else ""),
            "refusal": None,
        }
        if said.thinking:
            message["reasoning_content"] = said.thinking
        if signatures := [self._signatures[index] for index in blocks if index in self._signatures]:
            message["reasoning_details"] = [_detail(*numbered) for numbered in enumerate(signatures)]
        if sources := said.sources:
            message["annotations"] = _annotations(sources)
        if calls:
            message["tool_calls"] = calls
        choice = {"index": 0, "message": message, "finish_reason": _reason(finish), "logprobs": None}
        return self._identity("chat.completion") | {
            "choices": [choice],
            "usage": self._usage and chat_usage(self._usage),
        }

    @staticmethod
    def _error(failure: Failure) -> tuple[int, dict[str, Any]]:
        return openai_error(failure)

    def _identity(self, kind: str) -> dict[str, Any]:
        return {"id": self._id, "object": kind, "created": int(time()), "model": self._model}


def openai_error(failure: Failure) -> tuple[int, dict[str, Any]]:
    status, kind, code = _ERRORS[failure.kind]
    return status, {"error": {"message": failure.message, "type": kind, "param": None, "code": code}}


def _annotations(sources: list[Source]) -> list[dict[str, Any]]:
    return [{"type": "url_citation", "url_citation": url_citation(source)} for source in sources if source.url]


def _detail(index: int, signature: str) -> dict[str, Any]:
    return {"type": "reasoning.encrypted", "data": signature, "index": index}


def _reason(finish: Finish) -> str:
    return _REASONS.get(finish.reason, finish.reason)


def _call(call_id: str | None, name: str | None, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat_usage(usage: Usage) -> dict[str, Any]:
    """The three totals are required numbers, so an unreported one is 0. An unreported detail is left out."""
    read, written = usage.input_tokens or 0, usage.output_tokens or 0
    counts: dict[str, Any] = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    for group, name, count in (
        ("prompt_tokens_details", "cached_tokens", usage.cache_read_tokens),
        ("prompt_tokens_details", "cache_write_tokens", usage.cache_write_tokens),
        ("completion_tokens_details", "reasoning_tokens", usage.reasoning_tokens),
    ):
        if count is not None:
            counts.setdefault(group, {})[name] = count
    return counts
