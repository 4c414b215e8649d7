"""Repairs a conversation into the one shape that every encoder can rely on.

Afterwards: the leading system messages are in `request.system`; no block or message is empty; replay state and
reasoning are there only if this target issued them; arguments are JSON objects; call ids are unique and
acceptable; and each assistant message with calls is followed by one `tool` message that answers them all, in order.
"""

from hashlib import sha256
from typing import Any

import msgspec

from seamreach.core import exact_json
from seamreach.llm.dialect import accepts_call_id, derived_call_id, portable_name
from seamreach.llm.messages import (
    ContentBlock,
    Document,
    Image,
    Message,
    Opaque,
    ReplayState,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from seamreach.llm.provider_request import ProviderRequest

_NO_RESULT = Text("No result was recorded for this call. It may or may not have run.")
_PARTS = (Text, Image, Document)
_read_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def repair_history(prepared: ProviderRequest, *, is_own_model: bool = False) -> None:
    """A program's own model has no known limits, so it gets call ids, tool names and media as they are."""
    request = prepared.request
    history = _History(prepared, is_own_model)
    messages = history.messages
    for message in request.messages:
        if type(message) is not Message:
            raise prepared.refusal(
                f"messages must be Message objects, not {type(message).__name__}. "
                "Make them with Message.user(…) or Message.from_openai(…)."
            )
        content, role = message.content, message.role
        # Most of a long history is plain text, which needs nothing.
        text = block.text if len(content) == 1 and type(block := content[0]) is Text else ""
        if text and not text.isspace() and message.replay_state is None and (role == "user" or role == "assistant"):
            messages.append(message)
        elif role == "assistant":
            history.add_assistant(message)
        elif role == "tool" or role == "user":
            history.add_user(message)
        elif role == "system":
            history.add_system(message)
        else:
            raise prepared.refusal(f'a role is system, user, assistant or tool, not "{role}".')
    history.close()
    if not messages:
        raise prepared.refusal("the request has no message with any content. Add a user message.")
    if messages[-1].role == "assistant" and not prepared.dialect.prefill and not _may_be_paused(messages[-1]):
        raise prepared.refusal("this model cannot continue an assistant message. End with a user message.")
    if messages[0].role == "assistant" and prepared.dialect.user_first:
        prepared.note("a short user message was put before the opening assistant message")
        messages.insert(0, Message.user("(The conversation begins.)"))
    request.messages = messages
    request.system = "\n\n".join(text for text in (request.system, *history.system) if text and text.strip()) or None


class _History:
    """The repaired conversation, built one message at a time."""

    def __init__(self, prepared: ProviderRequest, is_own_model: bool) -> None:
        self._is_own_model = is_own_model
        self.messages: list[Message] = []
        self.system: list[str] = []
        self._prepared = prepared
        self._used_ids: set[str] = set()
        self._names: dict[str, str] = {}
        self._missing_results = 0
        self._unanswered: dict[str, tuple[int, list[ToolResult]]] = {}
        """By the id that the caller knows: where its results go, and their stand-ins, the next one last."""

    def close(self) -> None:
        if self._missing_results:
            self._prepared.note("a tool call that had no result was given an error result")

    def add_system(self, message: Message) -> None:
        if not all(isinstance(block, Text) for block in message.content):
            raise self._prepared.refusal("a system message holds only text. Put anything else in a user message.")
        text = "\n\n".join(block.text for block in message.content if isinstance(block, Text))
        if not text.strip():
            return
        if not self.messages:
            self.system.append(text)
        elif self._prepared.dialect.system_in_history:
            self.messages.append(Message.system(text))
        else:
            self._prepared.note("a system message in mid-conversation was sent as a user message")
            self.messages.append(Message.user(f"<system>\n{text}\n</system>"))

    def add_user(self, message: Message) -> None:
        parts, has_results = [], False
        for block in message.content:
            if isinstance(block, ToolResult):
                has_results = True
                self._answer(block)
            elif isinstance(block, _PARTS):
                parts.append(block)
            else:
                self._prepared.note(f"a {block.type} block in a {message.role} message was dropped")
        if parts and (content := self._usable(parts)):
            self.messages.append(Message("user", [*content]))
        elif not has_results:
            self._prepared.note("an empty message was dropped")

    def _answer(self, result: ToolResult) -> None:
        place, waiting = self._unanswered.get(result.call_id, (0, None))
        if not waiting:
            self._prepared.note("a tool result that answers no call was dropped")
            return
        if place != len(self.messages):
            self._prepared.note("a late tool result was moved up to its call")
        self._missing_results -= 1
        slot = waiting.pop()
        slot.content, slot.is_error = self._usable(result.content), result.is_error

    def _usable(self, parts: list[Text | Image | Document]) -> list[Text | Image | Document]:
        usable = []
        for part in parts:
            if not isinstance(part, Text):
                usable.append(part if self._is_own_model else self._fit_media(part))
            elif part.text and not part.text.isspace():
                usable.append(part)
        return usable

    def _fit_media(self, media: Image | Document) -> Text | Image | Document:
        prepared, dialect = self._prepared, self._prepared.dialect
        if isinstance(media, Document) and (text := self._text_of(media)) is not None:
            if dialect.text_documents and dialect.documents and text.strip():
                return media
            prepared.note("a text document was sent as text")
            return Text(f"<document>\n{media.name or ''}\n{text}\n</document>")
        if not (dialect.images if isinstance(media, Image) else dialect.documents):
            raise prepared.refusal(f"this model takes no {media.type}s. Choose another, or set `{media.type}s: true`.")
        if not media.data and not dialect.media_urls:
            raise prepared.refusal(
                f"this provider fetches no URLs. Send the {media.type} with from_bytes or from_file."
            )
        return media

    def _text_of(self, document: Document) -> str | None:
        try:
            return document.as_text()
        except ValueError:
            name = document.name or "a text document"
            raise self._prepared.refusal(f"{name} is not UTF-8 text. Save it as UTF-8, and send it again.") from None

    def add_assistant(self, message: Message) -> None:
        state = message.replay_state and self._own_state(message.replay_state, message)
        blocks: list[ContentBlock] = []
        states: list[dict[str, Any] | None] = []
        slots: list[ContentBlock] = []
        waiting: list[tuple[str, ToolResult]] = []
        for block, block_state in message.with_states():
            if isinstance(block, ToolCall):
                call_id, block = block.id, self._fit_call(block, state is not None)
                slots.append(slot := ToolResult(block.id, [_NO_RESULT], True))
                waiting.append((call_id, slot))
            elif isinstance(block, Text):
                if not ((state and block_state) or (block.text and not block.text.isspace())):
                    continue
            elif not isinstance(block, Thinking | Opaque):
                self._prepared.note(f"a {block.type} block in an assistant message was dropped")
                continue
            elif not state:
                if not message.replay_state:
                    self._prepared.note("reasoning with no replay state was dropped")
                continue
            blocks.append(block)
            states.append(block_state)
        if blocks:
            self.messages.append(Message("assistant", blocks, state and ReplayState(state.issuer, states, state.turn)))
        else:
            self._prepared.note("an empty message was dropped")
        if slots:
            self.messages.append(Message("tool", slots))
            self._await(waiting)

    def _await(self, slots: list[tuple[str, ToolResult]]) -> None:
        """An id may be repeated within a message. One that an earlier message used now means the new call."""
        place, unanswered = len(self.messages), self._unanswered
        self._missing_results += len(slots)
        for call_id, slot in reversed(slots):
            if call_id in unanswered and unanswered[call_id][0] == place:
                unanswered[call_id][1].append(slot)
            else:
                unanswered[call_id] = (place, [slot])

    def _own_state(self, state: ReplayState, message: Message) -> ReplayState | None:
        if state.issuer != self._prepared.issuer:
            self._prepared.note(f"reasoning and replay state from {state.issuer.rpartition('@')[0]} were dropped")
            return None
        if state.blocks and len(state.blocks) != len(message.content):
            self._prepared.note("the reasoning and replay state of an edited message were dropped")
            return None
        return state

    def _fit_call(self, call: ToolCall, own: bool) -> ToolCall:
        prepared, call_id = self._prepared, call.id
        if self._is_own_model:
            return ToolCall(call_id, call.name, self._fit_arguments(call.arguments))
        # An issuer takes its own ids back, and its replay state may refer to them.
        if call_id in self._used_ids or not (own or accepts_call_id(call_id, prepared.dialect)):
            prepared.note("tool call ids were rewritten")
            call_id = derived_call_id(f"{call_id} {len(self._used_ids)}", prepared.dialect)
        self._used_ids.add(call_id)
        name = self._names.get(call.name) or self._names.setdefault(call.name, portable_name(call.name))
        return ToolCall(call_id, name, self._fit_arguments(call.arguments))

    def _fit_arguments(self, arguments: str) -> str:
        try:
            _read_object(arguments)
        except (msgspec.DecodeError, RecursionError):
            if not arguments.strip():
                return "{}"
            self._prepared.note("tool arguments that are not a JSON object were sent inside one")
            return msgspec.json.encode({"invalid_json": arguments}).decode()
        return arguments


def _may_be_paused(message: Message) -> bool:
    return any(isinstance(block, Opaque) for block in message.content)


def drop_stale_thinking(prepared: ProviderRequest) -> None:
    """Leaves out thinking whose earlier conversation has changed, for a model that would refuse it.

    Each answer's replay state keeps a digest of what was sent. Compaction or a new system prompt changes that digest.
    """
    if not prepared.dialect.thinking_bound_to_prefix:
        return
    request, encode = prepared.request, exact_json.encode
    extra = request.extra or {}
    prefix = sha256(encode([request.system, request.tools, extra.get("system"), extra.get("tools")]))
    messages = []
    for message in request.messages:
        state = message.replay_state
        if state and state.turn.get("prefix") != prefix.hexdigest()[:16]:
            kept = [pair for pair in message.with_states() if not _is_thinking(pair[0])]
            if len(kept) < len(message.content) or "reasoning_details" in state.turn:
                prepared.note("thinking was dropped, because the conversation before it has changed")
                own = ReplayState(state.issuer, [block_state for _, block_state in kept])
                message = Message("assistant", [block for block, _ in kept], own)
        if message.content:
            messages.append(message)
            prefix.update(encode([message.role, message.content]))
    request.messages, prepared.prefix = messages, prefix.hexdigest()[:16]


def _is_thinking(block: object) -> bool:
    if isinstance(block, Opaque):
        return block.data.get("type") == "redacted_thinking" or "reasoningContent" in block.data
    return isinstance(block, Thinking)
