"""Chunks to a generateContent answer. A call goes whole, and a signature rides on the next call or on the end."""

from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart, Failure, FailureKind, Finish, OutputBlock
from seamreach.llm.messages import Text, Thinking, ToolCall
from seamreach.llm.wire.answering import Encoder, arguments_object, dump, worded
from seamreach.llm.wire.parts import Json

_REASONS = {"length": "MAX_TOKENS", "pause": "CONTINUATION", "content_filter": "SAFETY"}
_RPC = "type.googleapis.com/google.rpc."
_DAILY = {"@type": f"{_RPC}QuotaFailure", "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}
_DETAILS: dict[FailureKind, Json] = {
    "auth": {"@type": f"{_RPC}ErrorInfo", "reason": "API_KEY_INVALID"},
    "quota": _DAILY,
    "budget": _DAILY,
}
_ERRORS: dict[FailureKind, tuple[int, str]] = {
    "auth": (400, "INVALID_ARGUMENT"),
    "denied": (403, "PERMISSION_DENIED"),
    "quota": (429, "RESOURCE_EXHAUSTED"),
    "budget": (429, "RESOURCE_EXHAUSTED"),
    "rate_limit": (429, "RESOURCE_EXHAUSTED"),
    "overloaded": (503, "UNAVAILABLE"),
    "timeout": (504, "DEADLINE_EXCEEDED"),
    "context_overflow": (400, "INVALID_ARGUMENT"),
    "content_filter": (400, "INVALID_ARGUMENT"),
    "invalid_request": (400, "INVALID_ARGUMENT"),
    "not_found": (404, "NOT_FOUND"),
}
_OVERFLOW = "The input token count exceeds the maximum number of tokens allowed"


class GeminiEncoder(Encoder):
    """Writes an answer as generateContent events, or as one document."""

    id_prefix = ""

    def _open(self) -> None:
        self._kind = ""
        self._signed: Json = {}

    def _start(self, chunk: BlockStart) -> None:
        self._kind = chunk.kind

    def _delta(self, chunk: BlockDelta) -> None:
        if self._kind in ("text", "thinking"):
            self._event(self._response([_words(chunk.delta, self._kind)]))

    def _end(self, chunk: BlockEnd) -> None:
        if call := self._settle(chunk.index, chunk.block):
            self._event(self._response([call]))

    def _finish(self, finish: Finish) -> None:
        self._event(self._last([], finish))

    def _fail(self, error: Json) -> None:
        self._event(error)

    def _document(self, blocks: dict[int, OutputBlock], finish: Finish) -> Json:
        self._open()
        parts = []
        for index, block in blocks.items():
            if call := self._settle(index, block):
                parts.append(call)
            elif isinstance(block, Text | Thinking):
                parts.append(_words(block.text, block.type))
        return self._last(parts, finish)

    @staticmethod
    def _error(failure: Failure) -> tuple[int, Json]:
        code, status = _ERRORS.get(failure.kind, (500, "INTERNAL"))
        details = [_DETAILS[failure.kind]] if failure.kind in _DETAILS else []
        if failure.retry_after_ms is not None:
            details.append({"@type": f"{_RPC}RetryInfo", "retryDelay": f"{failure.retry_after_ms / 1000:.3f}s"})
        message = worded(failure, _OVERFLOW)
        return code, {"error": {"code": code, "message": message, "status": status, "details": details}}

    def _settle(self, index: int, block: OutputBlock) -> Json | None:
        """Takes up the block's signature. Returns its part if it is a call."""
        if signature := self._signatures.get(index):
            self._signed = {"thoughtSignature": signature}
        if not isinstance(block, ToolCall):
            return None
        signed, self._signed = self._signed, {}
        return {"functionCall": {"id": block.id, "name": block.name, "args": arguments_object(block)}, **signed}

    def _last(self, parts: list[Json], finish: Finish) -> Json:
        if self._signed or not parts:
            parts.append({"text": "", **self._signed})
        response = self._response(parts, finishReason=_REASONS.get(finish.reason, "STOP"))
        if usage := self._usage:
            read, written = usage.input_tokens or 0, usage.output_tokens or 0
            counts = {
                "promptTokenCount": read,
                "cachedContentTokenCount": usage.cache_read_tokens,
                "candidatesTokenCount": written - (usage.reasoning_tokens or 0),
                "thoughtsTokenCount": usage.reasoning_tokens,
                "totalTokenCount": read + written,
            }
            response["usageMetadata"] = {name: count for name, count in counts.items() if count is not None}
        return response

    def _response(self, parts: list[Json], **ending: str) -> Json:
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **ending}
        return {"candidates": [candidate], "modelVersion": self._model, "responseId": self._id}

    def _event(self, event: Json) -> None:
        self._out.append(b"data: %b\r\n\r\n" % dump(event))


def _words(text: str, kind: str) -> Json:
    return {"text": text, "thought": True} if kind == "thinking" else {"text": text}
