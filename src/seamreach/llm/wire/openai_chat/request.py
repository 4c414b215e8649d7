"""Writes a Chat Completions request."""

from seamreach.llm.messages import ContentBlock, Document, Image, Message, Text, ToolCall
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import TOOL_MODES
from seamreach.llm.wire.parts import UNSIGNED, Json, cache_key, file_name, media_of, present, result_text, results_of


def encode(prepared: ProviderRequest) -> Json:
    request, dialect = prepared.request, prepared.dialect
    body: Json = {"model": prepared.model, "messages": _messages(prepared), "stream": True}
    if dialect.usage_in_stream:
        body["stream_options"] = {"include_usage": True}
    if request.tools:
        body["tools"] = [
            {"type": "function", "function": present(name=t.name, description=t.description, parameters=t.parameters)}
            for t in request.tools
        ]
    if choice := request.tool_choice:
        body["tool_choice"] = choice if choice in TOOL_MODES else {"type": "function", "function": {"name": choice}}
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
    return body | present(temperature=request.temperature, stop=request.stop, prompt_cache_key=cache_key(prepared))


def _messages(prepared: ProviderRequest) -> list[Json]:
    request, dialect = prepared.request, prepared.dialect
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    plain = dialect.reasoning_field is None
    for message in request.messages:
        content = message.content
        if len(content) == 1 and type(block := content[0]) is Text and plain and message.replay_state is None:
            messages.append({"role": message.role, "content": block.text})
        elif message.role == "assistant":
            messages.append(_assistant(message, prepared))
        elif message.role == "tool":
            messages += _results(message, prepared)
        else:
            messages.append({"role": message.role, "content": _content(content, prepared)})
    if not dialect.user_after_tool:
        messages = _with_acknowledgements(messages, prepared)
    if dialect.cache == "markers":
        _mark_for_cache(messages)
    return messages


def _content(blocks: list[ContentBlock], prepared: ProviderRequest) -> str | list[Json]:
    if len(blocks) == 1 and isinstance(blocks[0], Text):
        return blocks[0].text
    return [_part(block, prepared) for block in blocks if isinstance(block, Text | Image | Document)]


def _part(block: Text | Image | Document, prepared: ProviderRequest) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, Image):
        return {"type": "image_url", "image_url": {"url": block.as_url()}}
    if prepared.dialect.document_part == "document_url":
        return {"type": "document_url", "document_url": block.as_url()}
    if not block.data:
        raise prepared.refusal("this provider fetches no document URLs. Send it with from_bytes or from_file.")
    return {"type": "file", "file": {"filename": file_name(block), "file_data": block.as_url()}}


def _assistant(message: Message, prepared: ProviderRequest) -> Json:
    dialect, turn = prepared.dialect, message.replay_state.turn if message.replay_state else {}
    wire: Json = {"role": "assistant", "content": message.text}
    if dialect.reasoning_field:
        wire[dialect.reasoning_field] = ""
    if details := turn.get("reasoning_details"):
        wire["reasoning_details"] = details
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
        messages.append({"role": "tool", "tool_call_id": result.call_id, "content": result_text(result)})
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


def _mark_for_cache(messages: list[Json]) -> None:
    # Any of these may be marked on some turn, so all are written as parts, and the prefix keeps its form.
    markable = [message for message in messages if message["role"] != "assistant"]
    for message in markable:
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
    for message in markable[-1:] + [first for first in markable[:1] if first["role"] == "system"]:
        message["content"][-1]["cache_control"] = {"type": "ephemeral"}
