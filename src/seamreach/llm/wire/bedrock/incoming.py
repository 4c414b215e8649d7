"""Reads a client's Converse request. The model, and whether to stream, are in the URL."""

from mimetypes import guess_type
from typing import Literal

import msgspec

from seamreach.llm.messages import (
    ContentBlock,
    Document,
    Image,
    Message,
    Opaque,
    ResultPart,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from seamreach.llm.request import ChatRequest, Tool
from seamreach.llm.serialize import bad_field
from seamreach.llm.wire.answering import Incoming, dump, read_body, turn_of
from seamreach.llm.wire.parts import Json


class _Message(msgspec.Struct):
    role: Literal["user", "assistant", "system"]
    content: list[Json]


class _Schema(msgspec.Struct):
    json: Json


class _Spec(msgspec.Struct, rename="camel"):
    name: str
    input_schema: _Schema
    description: str = ""


class _Tool(msgspec.Struct, rename="camel"):
    tool_spec: _Spec | None = None


class _ToolConfig(msgspec.Struct, rename="camel"):
    tools: list[_Tool] = []
    tool_choice: Json | None = None


class _Inference(msgspec.Struct, rename="camel"):
    max_tokens: int | None = None
    temperature: float | None = None
    stop_sequences: list[str] = []


class _Body(msgspec.Struct, rename="camel"):
    messages: list[_Message]
    system: list[Json] = []
    tool_config: _ToolConfig = msgspec.field(default_factory=_ToolConfig)
    inference_config: _Inference = msgspec.field(default_factory=_Inference)


_body = msgspec.json.Decoder(_Body)


def read_request(data: bytes) -> Incoming:
    body, others = read_body(data, _body)
    messages: list[Message] = []
    for position, message in enumerate(body.messages):
        try:
            parts = [(_block(part), _state(part)) for part in message.content if "cachePoint" not in part]
        except ValueError as error:
            raise bad_field(f"messages[{position}]", str(error)) from None
        messages += turn_of(message.role, parts)
    specs = [tool.tool_spec for tool in body.tool_config.tools if tool.tool_spec]
    request = ChatRequest(
        messages=messages,
        system="\n\n".join([str(part["text"]) for part in body.system if "text" in part]) or None,
        tools=[Tool(spec.name, spec.description, spec.input_schema.json) for spec in specs],
        tool_choice=_tool_choice(body.tool_config.tool_choice),
        max_tokens=body.inference_config.max_tokens,
        temperature=body.inference_config.temperature,
        stop=body.inference_config.stop_sequences,
        extra={"bedrock": others} if others else None,
    )
    return Incoming(request)


def _block(part: Json) -> ContentBlock:
    match part:
        case {"text": str(text)}:
            return Text(text)
        case {"json": value}:
            return Text(dump(value).decode())
        case {"reasoningContent": {"reasoningText": {"text": str(text)}}}:
            return Thinking(text)
        case {"toolUse": {"toolUseId": str(call_id), "name": str(name), "input": arguments}}:
            return ToolCall(call_id, name, dump(arguments).decode())
        case {"toolResult": {"toolUseId": str(call_id), "content": list(content)} as result}:
            blocks = [block for block in map(_block, content) if isinstance(block, ResultPart)]
            return ToolResult(call_id, blocks, result.get("status") == "error")
        case {"image": {"format": str(extension), "source": {"bytes": str(data)}}}:
            return Image(media_type=f"image/{extension}", data=data)
        case {"document": {"format": str(extension), "name": str(name), "source": {"bytes": str(data)}}}:
            media_type = guess_type(f"file.{extension}")[0] or "application/octet-stream"
            return Document(media_type=media_type, data=data, name=name)
    return Opaque(part)


def _state(part: Json) -> Json | None:
    match part:
        case {"reasoningContent": {"reasoningText": {"signature": str(signature)}}}:
            return {"signature": signature}
    return None


def _tool_choice(choice: Json | None) -> str | None:
    match choice:
        case {"tool": {"name": str(name)}}:
            return name
        case {"any": _}:
            return "required"
    return "auto" if choice else None
