"""Writes a Chat Completions request."""

from seamreach.llm.fitting.history import marker_of
from seamreach.llm.messages import ContentBlock, Image, Lifetime, Message, Opaque, ResultPart, Text, ToolCall
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import TOOL_MODES, Tool
from seamreach.llm.wire.parts import (
    UNSIGNED,
    Json,
    cache_breakpoint,
    cache_control,
    file_name,
    media_of,
    openai_cache_fields,
    present,
    result_text,
    results_of,
    system_blocks,
    with_options,
)

_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav"}


def encode(prepared: ProviderRequest) -> Json:
    request, dialect = prepared.request, prepared.dialect
    body: Json = {"model": prepared.model, "messages": _messages(prepared), "stream": True}
    if dialect.usage_in_stream:
        body["stream_options"] = {"include_usage": True}
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
    if request.allowed_tools:
        allowed = {"mode": request.tool_choice or "auto", "tools": [_named(name) for name in request.allowed_tools]}
        body["tool_choice"] = {"type": "allowed_tools", "allowed_tools": allowed}
    elif choice := request.tool_choice:
        body["tool_choice"] = choice if choice in TOOL_MODES else _named(choice)
    if prepared.output_schema is not None:
        from seamreach.llm.fitting.schemas import openai_format

        body["response_format"] = {
            "type": "json_schema",
            "json_schema": openai_format(prepared.output_schema, prepared),
        }
    elif prepared.json_mode:
        body["response_format"] = {"type": "json_object"}
    if request.max_tokens:
        body[dialect.max_tokens_field] = request.max_tokens
    body |= present(temperature=request.temperature, stop=request.stop, **openai_cache_fields(prepared))
    return with_options(body, prepared)


def _tool(tool: Tool) -> Json:
    function = present(name=tool.name, description=tool.description, parameters=tool.parameters)
    return {"type": "function", "function": function | {"strict": True} if tool.strict else function}


def _named(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def _messages(prepared: ProviderRequest) -> list[Json]:
    request, dialect = prepared.request, prepared.dialect
    messages: list[Json] = []
    if request.system:
        messages.append({"role": "system", "content": _content([*system_blocks(prepared)], prepared)})
    plain = dialect.reasoning_field is None
    for message in request.messages:
        content = message.content
        if (
            len(content) == 1
            and type(block := content[0]) is Text
            and plain
            and not (message.replay_state or block.cache)
        ):
            messages.append({"role": message.role, "content": block.text})
        elif message.role == "assistant":
            messages.append(_assistant(message, prepared))
        elif message.role == "tool":
            messages += _results(message, prepared)
        else:
            messages.append({"role": message.role, "content": _content(content, prepared)})
    if not dialect.user_after_tool:
        messages = _with_acknowledgements(messages, prepared)
    if request.cache and dialect.cache == "markers":
        _mark_the_end(messages, request.cache, prepared)
    return messages


def _content(blocks: list[ContentBlock], prepared: ProviderRequest) -> str | list[Json]:
    if len(blocks) == 1 and isinstance(only := blocks[0], Text) and not _marker(only, prepared):
        return only.text
    return [_part(block, prepared) | _marker(block, prepared) for block in blocks if isinstance(block, ResultPart)]


def _marker(block: ContentBlock, prepared: ProviderRequest) -> Json:
    return cache_control(marker_of(block), prepared) or cache_breakpoint(marker_of(block), prepared)


def _part(block: ResultPart, prepared: ProviderRequest) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, Image):
        return {"type": "image_url", "image_url": present(url=block.as_url(), detail=block.detail)}
    if isinstance(block, Opaque):
        return block.data
    if block.is_audio and block.data:
        subtype = (block.media_type or "").removeprefix("audio/")
        return {
            "type": "input_audio",
            "input_audio": {"data": block.data, "format": _AUDIO_FORMATS.get(subtype, subtype)},
        }
    if prepared.dialect.document_part == "document_url":
        return {"type": "document_url", "document_url": block.as_url()}
    return {"type": "file", "file": {"filename": file_name(block), "file_data": block.as_url()}}


def _marked_text(text: str, lifetime: Lifetime | None, prepared: ProviderRequest) -> str | list[Json]:
    marker = cache_control(lifetime, prepared)
    return [{"type": "text", "text": text, **marker}] if marker else text


def _assistant(message: Message, prepared: ProviderRequest) -> Json:
    dialect, turn = prepared.dialect, message.replay_state.turn if message.replay_state else {}
    wire: Json = {"role": "assistant", "content": message.text}
    if "assistant" in prepared.marked_roles and (marker := next(filter(None, map(marker_of, message.content)), None)):
        if message.text:
            wire["content"] = _marked_text(message.text, marker, prepared)
        elif dialect.cache == "markers":
            prepared.note("a cache marker (cache_control) on a tool call was dropped")
    if dialect.reasoning_field:
        wire[dialect.reasoning_field] = ""
    if details := turn.get("reasoning_details"):
        wire["reasoning_details"] = details
    if audio_id := turn.get("audio"):
        wire["audio"] = {"id": audio_id}
    if (field := turn.get("field")) and dialect.replay_reasoning:
        if field == "content":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": message.thinking}]}
            wire["content"] = [thinking, *([{"type": "text", "text": message.text}] if message.text else [])]
        else:
            wire[field] = message.thinking
    elif message.replay_state and not details and message.thinking:
        prepared.note("reasoning was dropped: this model takes none back")
    calls = [
        {"id": block.id, "type": "function", "function": {"name": block.name, "arguments": block.arguments}, **state}
        for block, state in message.with_states()
        if isinstance(block, ToolCall)
    ]
    if calls and dialect.signed_calls:
        calls[0].setdefault("extra_content", {"google": {"thought_signature": UNSIGNED}})
    if calls:
        wire["tool_calls"] = calls
    return wire


def _results(message: Message, prepared: ProviderRequest) -> list[Json]:
    messages: list[Json] = []
    attached: list[ContentBlock] = []
    for result in results_of(message):
        content = _marked_text(result_text(result), result.cache, prepared) if result.cache else result_text(result)
        messages.append({"role": "tool", "tool_call_id": result.call_id, "content": content})
        if media := media_of(result):
            attached += [Text(f"Attached to the result of {result.call_id}:"), *media]
    if attached:
        prepared.note("a tool result's images and documents were sent in a user message after it")
        messages.append({"role": "user", "content": _content(attached, prepared)})
    return messages


def _with_acknowledgements(messages: list[Json], prepared: ProviderRequest) -> list[Json]:
    spaced: list[Json] = []
    for message in messages:
        if message["role"] == "user" and spaced and spaced[-1]["role"] == "tool":
            prepared.note("a short assistant message was put between a tool result and a user message")
            spaced.append({"role": "assistant", "content": "OK."})
        spaced.append(message)
    return spaced


def _mark_the_end(messages: list[Json], lifetime: Lifetime, prepared: ProviderRequest) -> None:
    # Any of these may be marked on some turn, so all are written as parts, and the prefix keeps its form.
    markable = [message for message in messages if message["role"] != "assistant"]
    for message in markable:
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
    for message in markable[-1:]:
        message["content"][-1] = cache_control(lifetime, prepared) | message["content"][-1]
