"""Writes a Messages request."""

from collections.abc import Iterator

import msgspec

from seamreach.llm.fitting.schemas import described_output, without_root_choices
from seamreach.llm.messages import ContentBlock, Document, Image, Opaque, Text, Thinking, ToolCall, ToolResult
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.wire.parts import (
    Json,
    alternating,
    cache_control,
    present,
    signed_blocks,
    system_blocks,
    with_options,
)

_CHOICES = {"auto": {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}
_PARALLEL = "tool_choice.disable_parallel_tool_use"


def encode(prepared: ProviderRequest) -> Json:
    request, schema = prepared.request, prepared.output_schema
    tools = [
        present(
            name=tool.name,
            description=tool.description,
            input_schema=without_root_choices(tool.parameters, prepared),
            strict=tool.strict or None,
            **cache_control(tool.cache, prepared),
        )
        for tool in request.tools
    ]
    body = present(
        model=prepared.model,
        max_tokens=request.max_tokens,
        stream=True,
        tools=tools,
        tool_choice=_tool_choice(prepared),
        system=[_marked(block, {}, prepared) for block in system_blocks(prepared)],
        messages=_messages(prepared),
        # At the top, the marker follows the conversation's end without changing a byte of the messages.
        **cache_control(request.cache, prepared),
        output_config=schema and {"format": {"type": "json_schema", "schema": described_output(schema, prepared)}},
        temperature=request.temperature,
        stop_sequences=request.stop,
    )
    return with_options(body, prepared)


def _tool_choice(prepared: ProviderRequest) -> Json | None:
    name = prepared.request.tool_choice
    choice = _CHOICES.get(name, {"type": "tool", "name": name}) if name else None
    if prepared.options.pop(_PARALLEL, True):  # this protocol says the opposite of `parallel_tool_calls`
        return choice
    return {**(choice or _CHOICES["auto"]), "disable_parallel_tool_use": True}


def _messages(prepared: ProviderRequest) -> list[Json]:
    messages = alternating(_turns(prepared), "content")
    if messages and messages[-1]["role"] == "assistant":
        last = messages[-1]["content"][-1]
        if last.get("text", "")[-1:].isspace():
            prepared.note("white space was cut from the end of the assistant message to continue")
            last["text"] = last["text"].rstrip()
    return messages


def _turns(prepared: ProviderRequest) -> Iterator[tuple[str, list[Json]]]:
    for message in prepared.request.messages:
        content = message.content
        if len(content) == 1 and type(block := content[0]) is Text and not (message.replay_state or block.cache):
            yield message.role, [{"type": "text", "text": block.text}]
        else:
            blocks = [
                wire for block, state in signed_blocks(message, prepared) if (wire := _marked(block, state, prepared))
            ]
            yield "user" if message.role == "tool" else message.role, blocks


def _marked(block: ContentBlock, state: Json, prepared: ProviderRequest) -> Json | None:
    wire = _block(block, state, prepared)
    return wire | cache_control(marker, prepared) if wire and (marker := getattr(block, "cache", None)) else wire


def _block(block: ContentBlock, state: Json, prepared: ProviderRequest) -> Json | None:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text, **state} if block.text else None
    if isinstance(block, ToolResult):
        return _result(block, prepared)
    if isinstance(block, ToolCall):
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": msgspec.Raw(block.arguments), **state}
    if isinstance(block, Thinking):
        return {"type": "thinking", "thinking": block.text, **state}
    if isinstance(block, Opaque):
        return block.data
    if isinstance(block, Image):
        return {"type": "image", "source": _source(block)}
    return present(type="document", source=_source(block), title=block.name)


def _result(result: ToolResult, prepared: ProviderRequest) -> Json:
    parts = result.content
    wire: Json = {"type": "tool_result", "tool_use_id": result.call_id}
    if result.is_error:
        parts = [part for part in parts if isinstance(part, Text)] or [Text("The call failed.")]
        if len(parts) < len(result.content):
            prepared.note("an error result's images and documents were dropped")
    if parts:
        wire["content"] = [_block(part, {}, prepared) for part in parts]
    return wire | {"is_error": True} if result.is_error else wire


def _source(media: Image | Document) -> Json:
    if isinstance(media, Document) and (text := media.as_text()) is not None:
        return {"type": "text", "media_type": "text/plain", "data": text}
    if media.data:
        return {"type": "base64", "media_type": media.media_type, "data": media.data}
    return {"type": "url", "url": media.url}
