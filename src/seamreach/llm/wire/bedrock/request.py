"""Writes a Converse request."""

import re
from collections.abc import Iterator

import msgspec

from seamreach.core import exact_json
from seamreach.llm.fitting.schemas import without_root_choices
from seamreach.llm.messages import ContentBlock, Document, Image, Opaque, Text, Thinking, ToolCall, ToolResult
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import Tool
from seamreach.llm.wire.parts import Json, alternating, present, signed_blocks

_CHOICES: dict[str, Json] = {"auto": {"auto": {}}, "required": {"any": {}}}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_NO_TOOL = Tool("no_tool_available", "Never call this. No tool can be used in this turn.")
_IMAGE_FORMATS = {"image/png": "png", "image/jpeg": "jpeg", "image/gif": "gif", "image/webp": "webp"}
_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}


def encode(prepared: ProviderRequest) -> Json:
    request = prepared.request
    messages = alternating(_Writer(prepared).turns(), "content")
    system: list[Json] = [{"text": request.system}] if request.system else []
    if prepared.dialect.cache == "markers":
        for content in (system, *(message["content"] for message in messages[-1:])):
            content += [_CACHE_POINT] if content else []
    limits = present(maxTokens=request.max_tokens, temperature=request.temperature, stopSequences=request.stop)
    return present(
        toolConfig=_tool_config(prepared),
        system=system,
        messages=messages,
        inferenceConfig=limits,
        outputConfig=prepared.output_schema and {"textFormat": _text_format(prepared.output_schema)},
    )


def _tool_config(prepared: ProviderRequest) -> Json:
    request, choice = prepared.request, prepared.request.tool_choice
    tools = request.tools
    if not tools and any(message.role == "tool" for message in request.messages):
        prepared.note("a placeholder tool was offered: this provider needs one once the history holds a call")
        tools = [_NO_TOOL]
    specs = [
        present(
            name=t.name, description=t.description, inputSchema={"json": without_root_choices(t.parameters, prepared)}
        )
        for t in tools
    ]
    return present(
        tools=[{"toolSpec": spec} for spec in specs],
        toolChoice=choice and _CHOICES.get(choice, {"tool": {"name": choice}}),
    )


def _text_format(schema: Json) -> Json:
    definition = {"name": "answer", "schema": exact_json.encode(schema).decode()}
    return {"type": "json_schema", "structure": {"jsonSchema": definition}}


class _Writer:
    def __init__(self, prepared: ProviderRequest) -> None:
        self._prepared = prepared
        self._documents = 0

    def turns(self) -> Iterator[tuple[str, list[Json]]]:
        for message in self._prepared.request.messages:
            content = message.content
            if len(content) == 1 and type(block := content[0]) is Text and message.replay_state is None:
                yield message.role, [{"text": block.text}]
                continue
            blocks = [self._block(block, state) for block, state in signed_blocks(message, self._prepared)]
            if message.role == "user" and not message.text and any(isinstance(block, Document) for block in content):
                blocks.append({"text": "(See the attached document.)"})  # refused without any text beside it
            yield "user" if message.role == "tool" else message.role, blocks

    def _block(self, block: ContentBlock, state: Json) -> Json:
        if isinstance(block, Text):
            return {"text": block.text}
        if isinstance(block, ToolCall):
            return {"toolUse": {"toolUseId": block.id, "name": block.name, "input": msgspec.Raw(block.arguments)}}
        if isinstance(block, ToolResult):
            content = [self._block(part, {}) for part in block.content or [Text("(no output)")]]
            result = {"toolUseId": block.call_id, "content": content}
            return {"toolResult": result | {"status": "error"} if block.is_error else result}
        if isinstance(block, Thinking):
            return {"reasoningContent": {"reasoningText": {"text": block.text, **state}}}
        if isinstance(block, Opaque):
            return block.data
        if isinstance(block, Image):
            return {"image": self._media(block, _IMAGE_FORMATS)}
        # A name must be unique in the request, and hold little but letters, digits and single spaces.
        self._documents += 1
        words = re.findall(r"[A-Za-z0-9-]+", block.name or "")[:10] or ["document"]
        name = f"{' '.join(words)[:150].strip()} ({self._documents})"
        return {"document": {"name": name, **self._media(block, _DOCUMENT_FORMATS)}}

    def _media(self, media: Image | Document, formats: dict[str, str]) -> Json:
        if media.media_type not in formats:
            taken = ", ".join(formats.values())
            raise self._prepared.refusal(f"this provider takes no {media.media_type} {media.type}. It takes: {taken}.")
        return {"format": formats[media.media_type], "source": {"bytes": media.data}}
