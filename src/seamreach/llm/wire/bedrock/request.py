"""Writes a Converse request."""

import re
from collections.abc import Iterator

import msgspec

from seamreach.core import exact_json
from seamreach.llm.fitting.history import marker_of
from seamreach.llm.fitting.schemas import without_root_choices
from seamreach.llm.messages import ContentBlock, Document, Image, Lifetime, Opaque, Text, Thinking, ToolCall, ToolResult
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import Tool
from seamreach.llm.wire.parts import Json, alternating, present, signed_blocks, system_blocks, ttl, with_options

_CHOICES: dict[str, Json] = {"auto": {"auto": {}}, "required": {"any": {}}}
_NO_TOOL = Tool("no_tool_available", "Never call this. No tool can be used in this turn.")
FORMATS = {
    "image/png": "png",
    "image/jpeg": "jpeg",
    "image/gif": "gif",
    "image/webp": "webp",
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}


def encode(prepared: ProviderRequest) -> Json:
    request = prepared.request
    messages = alternating(_Writer(prepared).turns(), "content")
    system = [
        wire
        for block in system_blocks(prepared)
        for wire in ({"text": block.text}, *_cache_point(block.cache, prepared))
    ]
    if messages and "cachePoint" not in (last := messages[-1]["content"])[-1]:
        last += _cache_point(request.cache, prepared)
    limits = present(maxTokens=request.max_tokens, temperature=request.temperature, stopSequences=request.stop)
    body = present(
        toolConfig=_tool_config(prepared),
        system=system,
        messages=messages,
        inferenceConfig=limits,
        outputConfig=prepared.output_schema and {"textFormat": _text_format(prepared)},
    )
    return with_options(body, prepared)


def _cache_point(lifetime: Lifetime | None, prepared: ProviderRequest) -> list[Json]:
    if lifetime is None or prepared.dialect.cache != "markers":
        return []
    return [{"cachePoint": {"type": "default", **ttl(lifetime, prepared)}}]


def _tool_config(prepared: ProviderRequest) -> Json:
    request, choice = prepared.request, prepared.request.tool_choice
    tools = request.tools
    if not tools and any(message.role == "tool" for message in request.messages):
        prepared.note("a placeholder tool was offered: this provider needs one once the history holds a call")
        tools = [_NO_TOOL]
    written: list[Json] = []
    for tool in tools:
        schema = {"json": without_root_choices(tool.parameters, prepared)}
        spec = present(name=tool.name, description=tool.description, inputSchema=schema, strict=tool.strict or None)
        written += [{"toolSpec": spec}, *_cache_point(tool.cache if prepared.dialect.cache_tools else None, prepared)]
    return present(tools=written, toolChoice=choice and _CHOICES.get(choice, {"tool": {"name": choice}}))


def _text_format(prepared: ProviderRequest) -> Json:
    definition = present(
        name=prepared.request.output_name or "answer",
        description=prepared.request.output_description,
        schema=exact_json.encode(prepared.output_schema).decode(),
    )
    return {"type": "json_schema", "structure": {"jsonSchema": definition}}


class _Writer:
    def __init__(self, prepared: ProviderRequest) -> None:
        self._prepared = prepared
        self._documents = 0

    def turns(self) -> Iterator[tuple[str, list[Json]]]:
        for message in self._prepared.request.messages:
            content = message.content
            if len(content) == 1 and type(block := content[0]) is Text and not (message.replay_state or block.cache):
                yield message.role, [{"text": block.text}]
                continue
            blocks: list[Json] = []
            for block, state in signed_blocks(message, self._prepared):
                blocks.append(self._block(block, state))
                if marker := marker_of(block):
                    blocks += _cache_point(marker, self._prepared)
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
            return {"image": _media(block)}
        # A name must be unique in the request, and hold little but letters, digits and single spaces.
        self._documents += 1
        words = re.findall(r"[A-Za-z0-9-]+", block.name or "")[:10] or ["document"]
        name = f"{' '.join(words)[:150].strip()} ({self._documents})"
        return {"document": {"name": name, **_media(block)}}


def _media(media: Image | Document) -> Json:
    media_type = media.media_type or ""
    return {"format": FORMATS.get(media_type, media_type.rpartition("/")[2]), "source": {"bytes": media.data}}
