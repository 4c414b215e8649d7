"""Relays a Chat Completions answer. It mends roles, tool calls, finish reasons and usage for OpenAI's SDK."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from seamreach.core import exact_json
from seamreach.core.net.sse import NamedEvent, SseFramer
from seamreach.llm.chunks import Batch, BlockDelta, Failure, FinishReason
from seamreach.llm.wire.blocks import Block, arguments_text
from seamreach.llm.wire.decoder import CUT, is_error
from seamreach.llm.wire.openai_chat import completion
from seamreach.llm.wire.openai_chat.outgoing import chat_usage
from seamreach.llm.wire.openai_chat.response import INFERRED, CallFragment, ChatDecoder, ChatEvent, Choice
from seamreach.llm.wire.relay import Json, Relay, documents_in

_SDK_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call")


class _TextDelta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: Annotated[str, msgspec.Meta(min_length=1)]
    refusal: None = None
    reasoning_content: None = None


class _TextChoice(msgspec.Struct, gc=False):
    index: Literal[0]
    delta: _TextDelta
    finish_reason: None = None
    usage: None = None
    error: None = None


class _TextEvent(msgspec.Struct, gc=False):
    """An event that holds text for the first choice, and nothing else that concerns us."""

    choices: tuple[_TextChoice]
    usage: None = None
    error: None = None
    x_groq: None = None


_read_text = msgspec.json.Decoder(_TextEvent).decode


class ChatRelay(Relay, ChatDecoder):
    """The first choice is read into blocks. Each other choice is one opaque block, whose deltas are its text."""

    FRAMER = partial(SseFramer, keeps_names=True)
    _may_have_failed = False
    """Whether a named event looked like an error, so that only a finish reason can end the answer."""
    _is_in_text = False
    """Whether the latest event was plain text, which went straight to the client."""

    def begin(self) -> None:
        super().begin()
        self._finished: dict[int, str] = {}
        self._expected = set(range(self.original.choices))
        """The choices that must finish: those that were asked for, and any other that has begun."""
        self._others: dict[int, Block] = {}
        self._begun: set[int] = set()
        self._call_numbers: dict[Block, int] = {}
        self._fragments: list[tuple[CallFragment, Block, str]] = []
        """The latest event's fragments of calls, each with its block and the arguments that it released."""
        self._custom_calls: dict[int | None, Block] = {}
        self._entries = Counter[tuple[int, str]]()
        """How many entries each choice's lists have. The SDK can extend a list only by entries that have an index."""
        self._identity = b"{}"
        self._last_usage: Json | None = None
        self._ends_with_usage = False

    def feed(self, data: bytes) -> Batch:
        """A model's pace gives one text event in most reads, and that goes on without being framed again."""
        if (
            self._is_in_text
            and data.find(10) == len(data) - 2
            and data.endswith(b"}\n\n")
            and data.startswith(b"data: ")
            and not self._framer.buffered
            and self._received + len(data) <= self._always_within_limits
        ):
            try:
                text = _read_text(data[6:]).choices[0].delta.content
            except (msgspec.DecodeError, UnicodeDecodeError):
                return super().feed(data)
            self._received += len(data)
            self.events += 1
            self.ready.append(data)
            self.blocks.add_to_run("text", text)
            batch, self.blocks.chunks = self.blocks.chunks, []
            return batch
        return super().feed(data)

    def _read(self, payloads: list[bytes]) -> None:
        """Nearly every event only adds text to the first choice. A run of those is read and kept in one step."""
        if not self._is_direct or self._tags:
            super()._read(payloads)
            return
        start, texts = 0, list[str]()
        for position, payload in enumerate(payloads):
            if 0 in self._begun and self.raw_reason is None and type(payload) is bytes and 10 not in payload:
                try:
                    texts.append(_read_text(payload).choices[0].delta.content)
                    continue
                except (msgspec.DecodeError, UnicodeDecodeError):
                    pass
            if texts:
                self._keep_texts(payloads[start:position], texts)
            start, texts = position + 1, []
            super()._read([payload])
            if self.done:
                return
        if texts:
            self._keep_texts(payloads[start:], texts)

    def _keep_texts(self, payloads: list[bytes], texts: list[str]) -> None:
        self.events += len(texts)
        self.blocks.add_to_run("text", "".join(texts))
        self._ends_with_usage, self._is_in_text = False, True
        self.ready += self._kept
        self._kept.clear()
        self.ready.append(b"data: %b\n\n" % b"\n\ndata: ".join(payloads))

    def read_event(self, payload: bytes) -> ChatEvent:
        self._is_in_text = False
        name, counted = payload.name if type(payload) is NamedEvent else "", self.events
        if name and (unknown := _unknown_event(payload)) is not None:
            self.events -= 1
            self._may_have_failed |= is_error(unknown)
            self.keep(self.without_secrets(exact_json.encode({"choices": []} | unknown)), name)
            return ChatEvent()
        event = super().read_event(payload)
        self._relay(event, self.without_secrets(payload) if self.events < counted else payload, name)
        return event

    def read_call(self, call: CallFragment) -> Block:
        if call.function is None and (call.custom or call.type not in (None, "function")):
            if call.index not in self._custom_calls:
                self._custom_calls[call.index] = self._start_opaque(type=call.type, call_id=call.id)
            block = self._custom_calls[call.index]
            self.blocks.add(block, arguments_text((call.custom or {}).get("input")))
            self._fragments.append((call, block, ""))
            return block
        before = len(self.blocks.chunks)
        block = super().read_call(call)
        released = [chunk.delta for chunk in self.blocks.chunks[before:] if isinstance(chunk, BlockDelta)]
        self._fragments.append((call, block, "".join(released)))
        return block

    def _start_opaque(self, **state: object) -> Block:
        block = self.blocks.new("opaque")
        block.state = state
        self.blocks.start(block)
        return block

    def read_other_choice(self, choice: Choice) -> None:
        index, delta = choice.index or 0, choice.delta or choice.message
        if index not in self._others:
            self._others[index] = self._start_opaque(type="choice", index=index)
            self._expected.add(index)
        block = self._others[index]
        if delta:
            calls = [arguments_text(call.function.arguments) for call in delta.tool_calls or () if call.function]
            for text in (delta.reasoning_content or delta.reasoning, delta.content, delta.refusal, *calls):
                self.blocks.add(block, text if isinstance(text, str) else "")
        if choice.finish_reason:
            if choice.finish_reason.lower() in self.FAILED_REASONS:
                super().report_reason(choice.finish_reason)
                self.finish()
            self._finish_choice(index, choice.finish_reason)

    def report_reason(self, raw_reason: str) -> None:
        if raw_reason.lower() in self.FAILED_REASONS:
            self._others.clear()
            self._expected.clear()
            super().report_reason(raw_reason)
        else:
            self._finish_choice(0, raw_reason)

    def _finish_choice(self, index: int, raw_reason: str) -> None:
        """The answer is complete only when all its choices are."""
        self._finished[index] = raw_reason
        if 0 in self._finished and self._expected <= self._finished.keys():
            super().report_reason(self._finished[0])

    def infer_reason(self) -> None:
        """The provider has ended the answer properly. Some ignore `n`, so no further choice is expected."""
        self._expected = set(self._others)
        if self.raw_reason is None and 0 in self._finished and self.original.choices > 1:
            self._finish_choice(0, self._finished[0])
        if self._expected <= self._finished.keys() and not self._may_have_failed:
            super().infer_reason()

    def finish(self, cause: Failure = CUT) -> None:
        if not self._expected <= self._finished.keys() and self.reason():
            self.raw_reason = None
        super().finish(cause)

    def substitute(self) -> str | None:
        if "models" not in self.original.fields:  # This is OpenRouter's list of fallbacks.
            return None
        model, listed = (
            exact_json.decode(self._identity).get("model"),
            exact_json.decode(self.original.fields["models"]),
        )
        return str(model) if isinstance(listed, list) and model in listed else None

    def before_finish(self) -> None:
        for block in [*self._others.values(), *self._custom_calls.values()]:
            block.state["text"] = "".join(block.parts)
        super().before_finish()

    def reason(self) -> FinishReason | None:
        """A reason that we do not know reaches the client as it is, and is recorded as unfinished."""
        is_new = self.raw_reason and self.raw_reason.lower() not in self.FAILED_REASONS
        return super().reason() or ("pause" if is_new else None)

    def _relay(self, event: ChatEvent, payload: bytes, event_name: str) -> None:
        document, is_changed = None, False
        if self._identity == b"{}" and event.choices:
            self._identity = payload
        self._ends_with_usage = bool(event.usage)
        if event.usage:
            self._last_usage = event.usage
            if self.original.stream and not self.original.stream_usage and self.prepared.dialect.usage_in_stream:
                if not event.choices and b'"moderation"' not in payload:
                    return
                document, is_changed = exact_json.decode(payload), True
                del document["usage"]
        for position, choice in enumerate(event.choices or ()):
            for name, value in self._mendings(choice, payload, position):
                document, is_changed = document or exact_json.decode(payload), True
                written = document["choices"][position]
                if name != "index" and written.get(name) and (name != "delta" or _is_replaced(written[name], value)):
                    document.setdefault("unmended", {})[name] = written[name]
                written[name] = value
        if event.choices is None and not is_changed:
            document, is_changed = exact_json.decode(payload) | {"choices": []}, True
        self.keep(exact_json.encode(document) if is_changed else payload, event_name)

    def _mendings(self, choice: Choice, payload: bytes, position: int) -> Iterator[tuple[str, Any]]:
        index, delta = choice.index or 0, choice.delta
        is_first, changes = index not in self._begun, dict[str, Any]()
        self._begun.add(index)
        if choice.index is None:
            yield "index", 0
        if is_first != bool(delta and delta.role):
            changes["role"] = "assistant" if is_first else None
        if delta and isinstance(delta.content, list):
            changes |= _plain_content(msgspec.to_builtins(delta.content))
        elif delta and not isinstance(delta.content, str | None):
            changes["content"] = exact_json.encode(delta.content).decode()
        for name in ("annotations", "reasoning_details"):
            if isinstance(entries := getattr(delta, name, None), list) and entries:
                before = self._entries[index, name]
                self._entries[index, name] += len(entries)
                if before and not all(isinstance(entry, dict) and "index" in entry for entry in entries):
                    changes[name] = [{"index": at} | entry for at, entry in enumerate(entries, before)]
        if index == 0 and self._fragments and (calls := self._mended_calls()) is not None:
            changes["tool_calls"] = calls
        if delta is None or changes:
            written = exact_json.decode(payload)["choices"][position]
            base = written.get("delta") or (written.get("message") if is_first else None) or {}
            if "tool_calls" in changes:
                changes["tool_calls"] = [
                    {**base["tool_calls"][at], **call} if call else None
                    for at, call in enumerate(changes["tool_calls"])
                ]
                changes["tool_calls"] = [
                    completion.without_nulls(call) for call in changes["tool_calls"] if call
                ] or None
            yield "delta", {name: value for name, value in (base | changes).items() if value is not None}
        if not (is_first or choice.finish_reason or self.blocks.chunks):
            written = msgspec.json.decode(payload)["choices"][position].get("delta") or {}
            if any(value for name, value in written.items() if name != "role"):  # It has audio, say.
                self.has_output, self.events = True, self.events + 1
        if (
            index == 0
            and choice.finish_reason
            and (reason := self._sdk_reason(choice.finish_reason)) != choice.finish_reason
        ):
            yield "finish_reason", reason

    def _mended_calls(self) -> list[Json | None] | None:
        """The fields to set in this event's fragments of calls, or None if they are sound. None drops a fragment."""
        fragments, self._fragments = self._fragments, []
        mended: list[Json | None] = []
        is_sound = True
        for call, block, text in fragments:
            is_new = block not in self._call_numbers
            if block.index is None:  # Its arguments are held until it has a name.
                mended.append(None)
                is_sound = False
                continue
            number = self._call_numbers.setdefault(block, len(self._call_numbers))
            if block.kind == "opaque":
                mended.append({"index": number})
                is_sound &= call.index == number
                continue
            function = call.function
            name, arguments = (function.name, function.arguments) if function else (None, None)
            fields = (block.id, block.name, "function") if is_new else (None, None, call.type)
            is_sound &= (call.index, call.id or None, name or None, call.type) == (number, *fields)
            is_sound &= (arguments or "") == text and (isinstance(arguments, str) or not is_new)
            body = completion.without_nulls({"name": fields[1], "arguments": text})
            mended.append({"index": number, "id": fields[0], "type": fields[2], "function": body})
        return None if is_sound else mended

    def _sdk_reason(self, raw_reason: str) -> str:
        reason = self.REASONS.get(raw_reason.lower())
        if reason in ("stop", "tool_calls") and raw_reason != "function_call":
            return "tool_calls" if self._call_numbers else "stop"
        return raw_reason if raw_reason in _SDK_REASONS or reason is None else reason

    def _keep_chunk(self, **fields: object) -> None:
        identity = exact_json.decode(self._identity)
        self.keep_new(
            {name: identity[name] for name in ("id", "object", "created", "model") if name in identity} | fields
        )

    def close_events(self) -> None:
        blank = [
            {"index": number, "function": {"arguments": "{}"}}
            for block, number in self._call_numbers.items()
            if block.is_filled
        ]
        if blank:  # It goes before the finish, at which the SDK parses the arguments.
            held, self._kept = self._kept, []
            at = next((at for at, event in enumerate(documents_in(held)) if _is_bare_finish(event)), len(held))
            self._kept = held[:at]
            self._keep_chunk(choices=[{"index": 0, "delta": {"tool_calls": blank}, "finish_reason": None}])
            self._kept += held[at:]
        if self.raw_reason == INFERRED:
            self._keep_chunk(choices=[{"index": 0, "delta": {}, "finish_reason": self._sdk_reason("stop")}])
        if (self.original.stream_usage or not self.original.stream) and (usage := self.usage()):
            reported = self._last_usage or {}
            standard = _overlaid(reported, chat_usage(usage))
            if standard != reported or not self._ends_with_usage or self.raw_reason == INFERRED:
                self._keep_chunk(choices=[], usage=standard)
        self._kept.append(b"data: [DONE]\n\n")

    def read_whole(self, body: bytes) -> None:
        if self.original.stream:
            super().read_whole(body)
        else:
            ChatDecoder.read_event(self, body)
            self._kept, self._identity = [body], body
        self.infer_reason()

    def mended_document(self, body: bytes) -> bytes:
        """Gives each call the id that it was recorded under, and its arguments as text."""
        wrong = {
            position: block
            for position, (call, block, _) in enumerate(self._fragments)
            if block.kind == "tool_call"
            and call.function
            and (call.id, call.function.arguments) != (block.id, "".join(block.parts))
        }
        if not wrong:
            return body
        document = exact_json.decode(body)
        first = next(choice for choice in document["choices"] if not choice.get("index"))
        for position, block in wrong.items():
            call = (first.get("message") or first["delta"])["tool_calls"][position]
            call["id"], call["function"]["arguments"] = block.id, "".join(block.parts)
        return exact_json.encode(document)

    def events_of(self, document: Json) -> list[Json]:
        return completion.events_of(document)

    def document_of(self, events: list[Json]) -> Json:
        return completion.document_of(events)


def _unknown_event(payload: bytes) -> Json | None:
    """The fields of a named event, unless it is a chunk of the answer or its error."""
    match event := exact_json.decode(payload):
        case {"choices": [{"delta": _} | {"message": _} | {"finish_reason": _}, *_]} | {"usage": {"prompt_tokens": _}}:
            return None
    return event if isinstance(event, dict) and not event.get("error") else None


def _plain_content(parts: list[Json]) -> Json:
    """Mistral writes `content` as a list of parts, which the SDK cannot join."""
    texts, thoughts = list[str](), list[str]()
    for part in parts:
        thinking = part["thinking"] or []
        thoughts += [thinking] if isinstance(thinking, str) else [thought["text"] or "" for thought in thinking]
        (thoughts if part["type"] in ("thinking", "reasoning") else texts).append(part["text"] or "")
    return {"content": "".join(texts)} | ({"reasoning_content": "".join(thoughts)} if any(thoughts) else {})


def _is_replaced(written: Json, mended: Json) -> bool:
    return any(written.get(name) and written[name] != mended.get(name) for name in ("content", "tool_calls"))


def _is_bare_finish(event: Json) -> bool:
    return any(choice.get("finish_reason") and not choice["delta"].get("tool_calls") for choice in event["choices"])


def _overlaid(reported: Json, standard: Json) -> Json:
    """The provider's usage, with each count that is not zero also under its standard name."""
    usage = dict(reported)
    for name, value in standard.items():
        if not isinstance(value, dict):
            usage[name] = value
        elif counts := {key: count for key, count in value.items() if count}:
            usage[name] = (usage.get(name) or {}) | counts
    return usage
