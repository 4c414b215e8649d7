"""What several protocols need to write a request: optional fields, cache markers, tool results and turns."""

from collections.abc import Iterable
from mimetypes import guess_extension
from typing import Any

from seamreach.llm.fitting.options import digest, offered_lifetime
from seamreach.llm.messages import ContentBlock, Document, Lifetime, Message, ResultPart, Text, Thinking, ToolResult
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import Json as Json

UNSIGNED = "skip_thought_signature_validator"
"""The placeholder that Google documents for a call that Gemini did not make."""


def present(**fields: Any) -> Json:
    """The fields that have a value. Newer models refuse even harmless parameters, so nothing unset is sent."""
    return {name: value for name, value in fields.items() if value or value == 0}


def with_options(body: Json, prepared: ProviderRequest) -> Json:
    """Puts each of the optional fields that fitting has kept at its path in `body`."""
    for path, value in prepared.options.items():
        *parents, name = path.split(".")
        holder = body
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[name] = value
    return body


def cache_control(lifetime: Lifetime | None, prepared: ProviderRequest) -> Json:
    """Anthropic's cache marker, as fields to add to a block. It is empty where none is to be written."""
    if lifetime is None or prepared.dialect.cache != "markers":
        return {}
    return {"cache_control": {"type": "ephemeral", **ttl(lifetime, prepared)}}


def cache_breakpoint(lifetime: Lifetime | None, prepared: ProviderRequest) -> Json:
    """OpenAI's cache marker, as fields to add to a part of a user message."""
    if lifetime is None or not prepared.dialect.cache_breakpoints:
        return {}
    return {"prompt_cache_breakpoint": {"mode": "explicit", **ttl(lifetime, prepared)}}


def ttl(lifetime: Lifetime, prepared: ProviderRequest) -> Json:
    """The `ttl` field of a marker. The shortest lifetime is the default, and needs none."""
    offered = offered_lifetime(lifetime, prepared)
    return {} if offered == prepared.dialect.cache_lifetimes[0] else {"ttl": offered}


def system_blocks(prepared: ProviderRequest) -> list[Text]:
    """The system prompt, split after each cache marker. A marker that an edit has displaced goes to the end."""
    system, markers = prepared.request.system or "", prepared.request.system_markers or {}
    blocks, start, displaced = list[Text](), 0, None
    for end, lifetime in sorted(markers.items()):
        if system[end : end + 2] == "\n\n" and system[start:end].strip() and system[end:].strip():
            blocks.append(Text(system[start:end], cache=lifetime))
            start = end + 2
        else:
            displaced = lifetime
    return [*blocks, Text(system[start:], cache=displaced)] if system else []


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


def media_of(result: ToolResult) -> list[ResultPart]:
    if len(result.content) == 1 and type(result.content[0]) is Text:
        return []
    return [part for part in result.content if not isinstance(part, Text)]


def result_text(result: ToolResult) -> str:
    """For protocols that have no error flag, or that refuse an empty result."""
    text = result.text or ("(see the attachment)" if result.content else "(no output)")
    return f"Error: {text}" if result.is_error and text[:5].lower() != "error" else text


def file_name(document: Document) -> str:
    return document.name or f"document{guess_extension(document.media_type or '') or ''}"


def openai_cache_fields(prepared: ProviderRequest) -> Json:
    """The cache key and lifetime. The key is hashed, as a session's name is the caller's own business."""
    request, fields = prepared.request, dict[str, object]()
    if prepared.dialect.cache != "key":
        return fields
    if request.session:
        fields["prompt_cache_key"] = digest(request.session)
    if request.cache and (lifetime := ttl(request.cache, prepared)):
        is_current = prepared.dialect.cache_breakpoints
        fields |= {"prompt_cache_options": lifetime} if is_current else {"prompt_cache_retention": lifetime["ttl"]}
    return fields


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
