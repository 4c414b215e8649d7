"""Reads a generateContent stream. It has no terminal event: a finish reason, then the end of the body."""

from typing import Any, ClassVar

import msgspec

from seamreach.llm.chunks import BlockKind, FailureKind, FinishReason, Usage
from seamreach.llm.wire.decoder import Counts, Decoder

_FILTERS = (
    "SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION",
)  # fmt: skip
_MODEL_SLIPS = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")


class _Call(msgspec.Struct, rename="camel"):
    name: str
    id: str | None = None
    args: Any = None
    will_continue: bool = False


class _Content(msgspec.Struct, gc=False):
    parts: list[dict[str, Any]] | None = None


class _Candidate(msgspec.Struct, gc=False, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None


class _Feedback(msgspec.Struct, rename="camel"):
    block_reason: str | None = None


class _Counts(msgspec.Struct, gc=False, rename="camel"):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None


class _Event(msgspec.Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Counts | None = None
    prompt_feedback: _Feedback | None = None
    response_id: str | None = None
    error: Any = None


_read_event = msgspec.json.Decoder(_Event).decode


class GeminiDecoder(Decoder):
    REASONS: ClassVar[dict[str, FinishReason]] = {
        "STOP": "stop",
        "MAX_TOKENS": "length",
        "CONTINUATION": "length",
        **dict.fromkeys(_FILTERS, "content_filter"),
    }
    FAILED_REASONS: ClassVar[dict[str, FailureKind]] = {
        "MISSING_THOUGHT_SIGNATURE": "invalid_request",
        **dict.fromkeys(_MODEL_SLIPS, "server"),
    }

    def begin(self) -> None:
        self._reports: list[_Counts] = []
        self._blocked = False

    def read_event(self, payload: bytes) -> None:
        if payload == b"[DONE]":  # some proxies add it
            self.finish()
        else:
            self._read_response(_read_event(payload))

    def read_whole(self, body: bytes) -> None:
        whole = msgspec.json.decode(body, type=_Event | list[_Event])
        for response in whole if isinstance(whole, list) else [whole]:
            self._read_response(response)

    def reason(self) -> FinishReason | None:
        return "content_filter" if self._blocked else super().reason()

    def usage(self) -> Usage | None:
        # Every event repeats the running totals, so they are merged once, here, and from the last backwards.
        counts = Counts()
        for name in _Counts.__struct_fields__:
            values = (getattr(report, name) for report in reversed(self._reports))
            counts.update({name: next((value for value in values if value is not None), None)})
        if not counts:
            return None
        return Usage(
            counts.total("prompt_token_count", "tool_use_prompt_token_count"),
            counts.total("candidates_token_count", "thoughts_token_count") or 0,  # Google leaves zeros out
            counts.first("cached_content_token_count"),
            None,
            counts.first("thoughts_token_count"),
        )

    def _read_response(self, event: _Event) -> None:
        if event.error:
            raise self.error({"error": event.error})
        if event.usage_metadata:
            self._reports.append(event.usage_metadata)
        if event.prompt_feedback and event.prompt_feedback.block_reason:
            self._blocked, self.raw_reason = True, event.prompt_feedback.block_reason
        blocks = self.blocks
        for candidate in event.candidates or ():
            if candidate.index:
                continue
            for part in (candidate.content.parts if candidate.content else None) or ():
                if len(part) == 1 and type(text := part.get("text")) is str and text:
                    blocks.add(blocks.run("text"), text)
                else:
                    blocks.response_id = event.response_id or ""
                    self._read_part(part)
            if candidate.finish_reason and candidate.finish_reason != "FINISH_REASON_UNSPECIFIED":
                self.raw_reason = candidate.finish_reason

    def _read_part(self, part: dict[str, Any]) -> None:
        blocks, signature = self.blocks, part.get("thoughtSignature")
        kind: BlockKind = "thinking" if part.get("thought") else "text"
        text = msgspec.convert(part.get("text") or "", str)
        is_text = text or part.keys() <= {"text", "thought", "thoughtSignature"}
        if is_text and not signature:
            if text:
                blocks.add(blocks.run(kind), text)
            return
        # A signature must return on its own part, so a signed part is never merged with its neighbours.
        blocks.end_run()
        if "functionCall" in part:
            call = msgspec.convert(part["functionCall"], _Call)
            if call.will_continue:
                raise ValueError("it streams a call's arguments in parts, which is not supported")
            block = blocks.new("tool_call", call.id or "", call.name)
            text = call.args if isinstance(call.args, str) else msgspec.json.encode(call.args or {}).decode()
        else:
            block = blocks.new(kind if is_text else "opaque")
        block.state = part if block.kind == "opaque" else {"thoughtSignature": signature} if signature else {}
        blocks.add(block, text)
        blocks.end(block)
