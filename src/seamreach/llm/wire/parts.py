"""Small pieces that several protocols' encoders need."""

from collections.abc import Iterable
from hashlib import sha256
from mimetypes import guess_extension
from typing import Any

from seamreach.llm.messages import ContentBlock, Document, Image, Message, Text, Thinking, ToolResult
from seamreach.llm.provider_request import ProviderRequest

Json = dict[str, Any]

UNSIGNED = "skip_thought_signature_validator"
"""The placeholder that Google documents for a call that Gemini did not make."""


def present(**fields: Any) -> Json:
    """The fields that have a value. Newer models refuse even harmless parameters, so nothing unset is sent."""
    return {name: value for name, value in fields.items() if value or value == 0}


def signed_blocks(message: Message, prepared: ProviderRequest) -> Iterable[tuple[ContentBlock, Json]]:
    """For Claude, which refuses thinking that has no signature, or that is all that a message holds."""
    if message.replay_state is None:  # fitting has left it no thinking
        return message.with_states()
    answered = not all(isinstance(block, Thinking) for block in message.content)
    blocks = [
        (block, state)
        for block, state in message.with_states()
        if not isinstance(block, Thinking) or (answered and state.get("signature"))
    ]
    if len(blocks) < len(message.content):
        prepared.note("reasoning that was unsigned, or that led to no answer, was dropped")
    return blocks


def results_of(message: Message) -> list[ToolResult]:
    """For a `tool` message that has been fitted, which holds nothing else."""
    return message.content  # type: ignore[return-value]


def media_of(result: ToolResult) -> list[Image | Document]:
    if len(result.content) == 1 and type(result.content[0]) is Text:
        return []
    return [part for part in result.content if not isinstance(part, Text)]


def result_text(result: ToolResult) -> str:
    """For protocols that have no error flag, or that refuse an empty result."""
    text = result.text or ("(see the attachment)" if result.content else "(no output)")
    return f"Error: {text}" if result.is_error and text[:5].lower() != "error" else text


def file_name(document: Document) -> str:
    return document.name or f"document{guess_extension(document.media_type or '') or ''}"


def cache_key(prepared: ProviderRequest) -> str | None:
    """Hashed, as a session's name is the caller's own business."""
    session = prepared.request.session
    return sha256(session.encode()).hexdigest()[:32] if session and prepared.dialect.cache == "key" else None


def alternating(turns: Iterable[tuple[str, list[Json]]], content_key: str) -> list[Json]:
    """Messages with neighbours of one role merged, and empty ones left out."""
    messages: list[Json] = []
    last_role = None
    for role, content in turns:
        if role == last_role:
            messages[-1][content_key] += content
        elif content:
            messages.append({"role": role, content_key: content})
            last_role = role
    return messages
