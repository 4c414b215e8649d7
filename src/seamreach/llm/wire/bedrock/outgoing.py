"""Writes chunks as a Converse answer, in Amazon's binary event stream."""

import struct
from typing import Any
from zlib import crc32

from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart, Failure, FailureKind, Finish, OutputBlock, Usage
from seamreach.llm.messages import Image, Text, Thinking, ToolCall
from seamreach.llm.wire.answering import Encoder, HttpAnswer, arguments_object, dump, worded
from seamreach.llm.wire.parts import Json

_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "pause": "max_tokens",
    "content_filter": "content_filtered",
}
_ERRORS: dict[FailureKind, tuple[int, str]] = {
    "auth": (403, "UnrecognizedClientException"),
    "denied": (403, "AccessDeniedException"),
    "quota": (400, "ServiceQuotaExceededException"),
    "budget": (400, "ServiceQuotaExceededException"),
    "rate_limit": (429, "ThrottlingException"),
    "overloaded": (503, "ServiceUnavailableException"),
    "timeout": (408, "ModelTimeoutException"),
    "context_overflow": (400, "ValidationException"),
    "content_filter": (400, "ValidationException"),
    "invalid_request": (400, "ValidationException"),
    "not_found": (404, "ResourceNotFoundException"),
}
_STRING = 7


def _frame(kind: str, name: str, payload: Json) -> bytes:
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", _STRING, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = dump(payload)
    lengths = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    frame = lengths + crc32(lengths).to_bytes(4) + headers + body
    return frame + crc32(frame).to_bytes(4)


class ConverseEncoder(Encoder):
    """Writes an answer as Converse events, or as one document."""

    id_prefix = ""
    content_type = "application/vnd.amazon.eventstream"
    heartbeat = _frame("event", "ping", {})  # the protocol has none, but clients skip an event they do not know

    @classmethod
    def refusal(cls, failure: Failure) -> HttpAnswer:
        answer = super().refusal(failure)
        answer.headers["x-amzn-errortype"] = cls._error(failure)[1]["__type"]
        return answer

    def _open(self) -> None:
        self._kind = ""
        self._event("messageStart", role="assistant")

    def _start(self, chunk: BlockStart) -> None:
        self._kind = chunk.kind
        if chunk.kind == "tool_call":
            start = {"toolUse": {"toolUseId": chunk.id, "name": chunk.name}}
            self._event("contentBlockStart", contentBlockIndex=chunk.index, start=start)

    def _delta(self, chunk: BlockDelta) -> None:
        deltas = {
            "text": {"text": chunk.delta},
            "thinking": {"reasoningContent": {"text": chunk.delta}},
            "tool_call": {"toolUse": {"input": chunk.delta}},
        }
        if self._kind in deltas:
            self._event("contentBlockDelta", contentBlockIndex=chunk.index, delta=deltas[self._kind])

    def _end(self, chunk: BlockEnd) -> None:
        if isinstance(chunk.block, Image):
            image, at = _image(chunk.block), chunk.index
            self._event("contentBlockStart", contentBlockIndex=at, start={"image": {"format": image["format"]}})
            self._event("contentBlockDelta", contentBlockIndex=at, delta={"image": {"source": image["source"]}})
        if signature := self._signatures.get(chunk.index):
            delta = {"reasoningContent": {"signature": signature}}
            self._event("contentBlockDelta", contentBlockIndex=chunk.index, delta=delta)
        self._event("contentBlockStop", contentBlockIndex=chunk.index)

    def _finish(self, finish: Finish) -> None:
        self._event("messageStop", stopReason=_REASONS[finish.reason])
        self._event("metadata", **self._metadata())

    def _fail(self, error: Json) -> None:
        name = error["__type"]
        self._out.append(_frame("exception", name[0].lower() + name[1:], {"message": error["message"]}))

    def _document(self, blocks: dict[int, OutputBlock], finish: Finish) -> Json:
        content: list[Json] = []
        for index, block in blocks.items():
            if isinstance(block, Text):
                content.append({"text": block.text})
            elif isinstance(block, Thinking):
                reasoning = {"text": block.text, "signature": self._signatures.get(index, "")}
                content.append({"reasoningContent": {"reasoningText": reasoning}})
            elif isinstance(block, Image):
                content.append({"image": _image(block)})
            elif isinstance(block, ToolCall):
                use = {"toolUseId": block.id, "name": block.name, "input": arguments_object(block)}
                content.append({"toolUse": use})
        output = {"message": {"role": "assistant", "content": content}}
        return {"output": output, "stopReason": _REASONS[finish.reason], **self._metadata()}

    @staticmethod
    def _error(failure: Failure) -> tuple[int, Json]:
        status, name = _ERRORS.get(failure.kind, (500, "InternalServerException"))
        return status, {"__type": name, "message": worded(failure, "Input is too long for requested model")}

    def _metadata(self) -> Json:
        """Here `inputTokens` leaves out cached tokens."""
        usage = self._usage or Usage()
        read, written = usage.input_tokens or 0, usage.output_tokens or 0
        cache = {"cacheReadInputTokens": usage.cache_read_tokens, "cacheWriteInputTokens": usage.cache_write_tokens}
        cached = {name: count for name, count in cache.items() if count is not None}
        counts = {"inputTokens": max(read - sum(cached.values()), 0), "outputTokens": written}
        return {"usage": counts | cached | {"totalTokens": read + written}, "metrics": {"latencyMs": 0}}

    def _event(self, name: str, **fields: Any) -> None:
        self._out.append(_frame("event", name, fields))


def _image(image: Image) -> Json:
    return {"format": (image.media_type or "").removeprefix("image/"), "source": {"bytes": image.data}}
