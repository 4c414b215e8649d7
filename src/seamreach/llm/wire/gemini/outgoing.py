"""Writes a generateContent answer. A call goes whole, and a signature rides on the next call or on the end."""

from collections.abc import Iterable
from itertools import pairwise
from typing import ClassVar

from seamreach.llm.chunks import (
    BlockDelta,
    BlockEnd,
    BlockStart,
    Failure,
    FailureKind,
    Finish,
    OutputBlock,
    StreamChunk,
)
from seamreach.llm.messages import Image, Opaque, Text, Thinking, ToolCall
from seamreach.llm.wire.answering import Encoder, dump, whole_arguments, worded
from seamreach.llm.wire.losses import carries
from seamreach.llm.wire.parts import Json, present

_REASONS = {"length": "MAX_TOKENS", "pause": "CONTINUATION", "content_filter": "SAFETY"}
_RPC = "type.googleapis.com/google.rpc."
_DAILY = {"@type": f"{_RPC}QuotaFailure", "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}
_DETAILS: dict[FailureKind, Json] = {
    "auth": {"@type": f"{_RPC}ErrorInfo", "reason": "API_KEY_INVALID"},
    "quota": _DAILY,
    "budget": _DAILY,
}
_OVERFLOW = "The input token count exceeds the maximum number of tokens allowed"


class GeminiEncoder(Encoder):
    """Writes an answer as generateContent events, or as one document.

    Google's SDKs run every call that they get, with defaults for what it lacks, so a broken call is left out.
    """

    id_prefix = ""
    heartbeat = b"\n"  # Google's SDKs read a comment as the start of an error.
    ERRORS: ClassVar[dict[FailureKind, tuple[int, str]]] = {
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

    def _open(self) -> None:
        self._kind = ""
        self._signed: Json = {}
        self._texts: list[Text] = []
        self._has_broken_call = False
        self._held: list[Json] = []
        """A call without arguments. Only what follows it shows whether the output limit cut them off."""

    def resume(self, sent: Iterable[StreamChunk], events: list[Json]) -> None:
        self._id = events[0].get("responseId") or self._id
        super().resume(sent, events)
        self._held = []

    def _start(self, chunk: BlockStart) -> None:
        if parts := self._release():
            self._event(self._response(parts))
        self._kind = chunk.kind

    def _delta(self, chunk: BlockDelta) -> None:
        if self._kind in ("text", "thinking"):
            self._event(self._response([_words(chunk.delta, self._kind)]))

    def _end(self, chunk: BlockEnd) -> None:
        if parts := self._settle(chunk.index, chunk.block):
            self._event(self._response(parts))

    def _finish(self, finish: Finish) -> None:
        self._event(self._last([], finish))

    def _fail(self, error: Json) -> None:
        self._event(error)
        self._out.append(dump(error) + b"\n")  # Google's JavaScript SDK notices an error only outside an event.

    def _document(self, blocks: dict[int, OutputBlock], finish: Finish) -> Json:
        self._open()
        parts = []
        for index, block in blocks.items():
            parts += self._release()
            if isinstance(block, Text | Thinking) and block.text:
                parts.append(_words(block.text, block.type))
            parts += self._settle(index, block)
        return self._last(parts, finish)

    @classmethod
    def _error(cls, failure: Failure) -> tuple[int, Json]:
        code, status = cls.ERRORS.get(failure.kind, (500, "INTERNAL"))
        details = [_DETAILS[failure.kind]] if failure.kind in _DETAILS else []
        if failure.retry_after_ms is not None:
            details.append({"@type": f"{_RPC}RetryInfo", "retryDelay": f"{failure.retry_after_ms / 1000:.3f}s"})
        message = worded(failure, _OVERFLOW)
        return code, {"error": {"code": code, "message": message, "status": status, "details": details}}

    def _settle(self, index: int, block: OutputBlock) -> list[Json]:
        """Takes up the block's signature and sources. Returns the parts that are written whole."""
        parts: list[Json] = []
        if signature := self._signatures.get(index):
            parts += [_words("", "thinking") | self._signed] if self._signed else []
            self._signed = {"thoughtSignature": signature}
        if isinstance(block, ToolCall) and (arguments := whole_arguments(block)) is None:
            self._has_broken_call = True
        elif isinstance(block, ToolCall):
            call = {"id": block.id, "name": block.name, "args": arguments}
            (parts if arguments else self._held).append({"functionCall": call, **self._signed})
            self._signed = {}
        elif isinstance(block, Text):
            self._texts.append(block)
        elif isinstance(block, Image) and block.data:
            parts.append({"inlineData": {"mimeType": block.media_type, "data": block.data}})
        elif isinstance(block, Image):
            parts.append({"fileData": present(mimeType=block.media_type, fileUri=block.url)})
        elif isinstance(block, Opaque) and carries("gemini", block):
            parts.append(block.data)
        return parts

    def _release(self) -> list[Json]:
        parts, self._held = self._held, []
        return parts

    def _last(self, parts: list[Json], finish: Finish) -> Json:
        if finish.reason != "length":
            parts += self._release()
        if self._signed or not parts:
            parts.append({"text": "", **self._signed})
        reason = _REASONS.get(finish.reason, "MALFORMED_FUNCTION_CALL" if self._has_broken_call else "STOP")
        response = self._response(parts, finishReason=reason, **present(groundingMetadata=_grounding(self._texts)))
        if usage := self._usage:
            read, written = usage.input_tokens or 0, usage.output_tokens or 0
            counts = {
                "promptTokenCount": read,
                "cachedContentTokenCount": usage.cache_read_tokens,
                "candidatesTokenCount": written - (usage.reasoning_tokens or 0),
                "thoughtsTokenCount": usage.reasoning_tokens,
                "totalTokenCount": read + written,
                "serviceTier": "standard" if finish.service_tier == "default" else finish.service_tier,
            }
            response["usageMetadata"] = {name: count for name, count in counts.items() if count is not None}
        if tier := finish.service_tier:
            response.setdefault("usageMetadata", {})["serviceTier"] = "standard" if tier == "default" else tier
        return response

    def _response(self, parts: list[Json], **ending: object) -> Json:
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **ending}
        return {"candidates": [candidate], "modelVersion": self._model, "responseId": self._id}

    def _event(self, event: Json) -> None:
        self._out.append(b"data: %b\r\n\r\n" % dump(event))


def _grounding(texts: list[Text]) -> Json | None:
    """The sources that have a URL. Gemini counts their places in bytes."""
    if not (sources := [source for text in texts for source in text.sources if source.url]):
        return None
    text, offsets = "".join([block.text for block in texts]), {0: 0}
    for earlier, place in pairwise([0, *sorted({at for source in sources for at in (source.start, source.end)})]):
        offsets[place] = offsets[earlier] + len(text[earlier:place].encode(errors="replace"))
    pages = {page: number for number, page in enumerate(dict.fromkeys((each.url, each.title) for each in sources))}
    supports = [
        {
            "segment": {
                "startIndex": offsets[each.start],
                "endIndex": offsets[each.end],
                "text": text[each.start : each.end],
            },
            "groundingChunkIndices": [pages[each.url, each.title]],
        }
        for each in sources
    ]
    chunks = [{"web": present(uri=url, title=title)} for url, title in pages]
    return {"groundingChunks": chunks, "groundingSupports": supports}


def _words(text: str, kind: str) -> Json:
    return {"text": text, "thought": True} if kind == "thinking" else {"text": text}
