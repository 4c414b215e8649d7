"""Writes chunks as a Chat Completions answer, which has no place for opaque blocks.

Thinking goes in `reasoning_content`, its signature in `reasoning_details`, and generated images in `images`.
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
from seamreach.llm.messages import Image, Message, Source, Text, ToolCall
from seamreach.llm.wire.answering import Encoder, ToolForm, custom_input, dump, is_plain_refusal
from seamreach.llm.wire.parts import present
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
_TEXT_FIELDS = {"text": b'{"content":', "refusal": b'{"refusal":', "thinking": b'{"reasoning_content":'}
_UNFINISHED = b',"finish_reason":null}]}\n\n'


class ChatEncoder(Encoder):
    """Writes an answer as Chat Completions events, or as one completion."""

    id_prefix = "chatcmpl-"
    interleaves = True
    takes_comments = True
    _calls = 0
    _has_legacy_call = False

    def _open(self) -> None:
        self._head = b"data: " + dump(self._identity("chat.completion.chunk"))[:-1]
        self._choice = self._head + b',"choices":[{"index":0,"delta":'
        self._frames: dict[int, tuple[bytes, bytes]] = {}  # for each open block, what surrounds a delta's text
        self._details = self._images = 0
        self._custom_calls: dict[int, int] = {}  # for each open call of a custom tool, its number
        self._sources: list[Source] = []
        self._out += (self._choice, b'{"role":"assistant","content":""}', _UNFINISHED)

    def resume(self, sent: Iterable[StreamChunk], events: list[dict[str, Any]]) -> None:
        self._id = next((event["id"] for event in events if event.get("id")), self._id)
        super().resume(sent, events)

    def _start(self, chunk: BlockStart) -> None:
        if chunk.kind == "tool_call":
            self._start_call(chunk.index, ToolCall(chunk.id or "", chunk.name or "", ""))
        elif field := _TEXT_FIELDS.get("refusal" if chunk.is_refusal else chunk.kind):
            self._frames[chunk.index] = (self._choice + field, b"}" + _UNFINISHED)

    def _start_call(self, index: int, call: ToolCall) -> None:
        if self._is_legacy(call):
            self._write({"function_call": _function(call)})
            self._frames[index] = (self._choice + b'{"function_call":{"arguments":', b"}}" + _UNFINISHED)
            return
        self._write({"tool_calls": [{"index": self._calls} | self._call(call)]})
        if self._form(call).freeform:  # Its input can be unwrapped only once it is whole.
            self._custom_calls[index] = self._calls
        else:
            before = b'{"tool_calls":[{"index":%d,"function":{"arguments":' % self._calls
            self._frames[index] = (self._choice + before, b"}}]}" + _UNFINISHED)
        self._calls += 1

    def _is_legacy(self, call: ToolCall) -> bool:
        """Whether this call is to be the `function_call`. There is room for one, so any others go in `tool_calls`."""
        is_legacy = self._form(call).legacy and not self._has_legacy_call
        self._has_legacy_call |= is_legacy
        return is_legacy

    def _form(self, call: ToolCall) -> ToolForm:
        return self._tool_forms.get(call.name) or ToolForm(call.name)

    def _call(self, call: ToolCall) -> dict[str, Any]:
        if self._form(call).freeform:
            return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": custom_input(call)}}
        return {"id": call.id, "type": "function", "function": _function(call)}

    def _reason(self, finish: Finish) -> str:
        if is_plain_refusal(finish) and not (self._calls or self._has_legacy_call):
            return "stop"
        if finish.reason == "tool_calls" and self._has_legacy_call:
            return "function_call"
        return _REASONS.get(finish.reason, finish.reason)

    def _write(self, delta: dict[str, Any]) -> None:
        self._out += (self._choice, dump(delta), _UNFINISHED)

    def _delta(self, chunk: BlockDelta) -> None:
        if frame := self._frames.get(chunk.index):
            self._out += (frame[0], dump(chunk.delta), frame[1])

    def _end(self, chunk: BlockEnd) -> None:
        self._frames.pop(chunk.index, None)
        if isinstance(chunk.block, Text):
            self._sources += chunk.block.sources
        elif isinstance(chunk.block, Image):
            self._write({"images": [_image(self._images, chunk.block)]})
            self._images += 1
        elif isinstance(chunk.block, ToolCall) and chunk.index in self._custom_calls:
            number = self._custom_calls.pop(chunk.index)
            self._write({"tool_calls": [{"index": number, "custom": {"input": custom_input(chunk.block)}}]})
        if signature := self._signatures.get(chunk.index):
            self._write({"reasoning_details": [_detail(self._details, signature)]})
            self._details += 1

    def _finish(self, finish: Finish) -> None:
        # All at once, since OpenAI's SDK cannot join two lists whose entries have no index.
        if self._sources and (annotations := _annotations(self._sources)):
            self._write({"annotations": annotations})
        if finish.service_tier:
            self._head += b',"service_tier":' + dump(finish.service_tier)
        reason = dump(self._reason(finish))
        self._out += (self._head, b',"choices":[{"index":0,"delta":{},"finish_reason":', reason, b"}]}\n\n")
        if self._stream_usage and self._usage:
            self._out += (self._head, b',"choices":[],"usage":', dump(chat_usage(self._usage)), b"}\n\n")
        self._out.append(b"data: [DONE]\n\n")

    def _fail(self, error: dict[str, Any]) -> None:
        self._out += (b"data: ", dump(error), b"\n\n")

    def _document(self, blocks: dict[int, OutputBlock], finish: Finish) -> dict[str, Any]:
        said = Message("assistant", list(blocks.values()))
        texts, calls = [block for block in said.content if isinstance(block, Text)], said.tool_calls
        refusal = "".join([block.text for block in texts if block.is_refusal])
        content = "".join([block.text for block in texts if not block.is_refusal])
        message: dict[str, Any] = {
            "role": "assistant",
            "content": content or (None if calls or refusal else ""),
            "refusal": refusal or None,
        }
        if said.thinking:
            message["reasoning_content"] = said.thinking
        if signatures := [self._signatures[index] for index in blocks if index in self._signatures]:
            message["reasoning_details"] = [_detail(*numbered) for numbered in enumerate(signatures)]
        if sources := said.sources:
            message["annotations"] = _annotations(sources)
        if images := [block for block in said.content if isinstance(block, Image)]:
            message["images"] = [_image(*numbered) for numbered in enumerate(images)]
        for call in calls:
            if self._is_legacy(call):
                message["function_call"] = _function(call)
            else:
                message.setdefault("tool_calls", []).append(self._call(call))
                self._calls += 1
        choice = {"index": 0, "message": message, "finish_reason": self._reason(finish), "logprobs": None}
        return self._identity("chat.completion") | {
            "choices": [choice],
            "usage": self._usage and chat_usage(self._usage),
            **present(service_tier=finish.service_tier),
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


def _image(index: int, image: Image) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": image.as_url()}, "index": index}


def _function(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.arguments}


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
