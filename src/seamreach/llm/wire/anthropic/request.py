"""Writes a Messages request."""

from collections.abc import Iterator

import msgspec

from seamreach.llm.fitting.schemas import without_root_choices
from seamreach.llm.messages import ContentBlock, Document, Image, Opaque, Text, Thinking, ToolCall, ToolResult
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.wire.parts import Json, alternating, present, signed_blocks

_CHOICES = {"auto": {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}
_MARKER = {"type": "ephemeral"}


def encode(prepared: ProviderRequest) -> Json:
    request = prepared.request
    tools = [
        present(
            name=tool.name, description=tool.description, input_schema=without_root_choices(tool.parameters, prepared)
        )
        for tool in request.tools
    ]
    system: list[Json] = [{"type": "text", "text": request.system}] if request.system else []
    choice, schema = request.tool_choice, prepared.output_schema
    cached = prepared.dialect.cache == "markers"
    if cached and (shared := system or tools):
        shared[-1]["cache_control"] = _MARKER  # what other conversations have in common with this one
    return present(
        model=prepared.model,
        max_tokens=request.max_tokens,
        stream=True,
        tools=tools,
        tool_choice=choice and _CHOICES.get(choice, {"type": "tool", "name": choice}),
        system=system,
        messages=_messages(prepared),
        # At the top, the marker follows the conversation's end without changing a byte of the messages.
        cache_control=_MARKER if cached else None,
        output_config=schema and {"format": {"type": "json_schema", "schema": schema}},
        temperature=request.temperature,
        stop_sequences=request.stop,
    )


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
        if len(content) == 1 and type(block := content[0]) is Text and message.replay_state is None:
            yield message.role, [{"type": "text", "text": block.text}]
        else:
            blocks = [
                wire for block, state in signed_blocks(message, prepared) if (wire := _block(block, state, prepared))
            ]
            yield "user" if message.role == "tool" else message.role, blocks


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
