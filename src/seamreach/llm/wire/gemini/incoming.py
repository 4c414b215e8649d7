"""A client's generateContent request to a `ChatRequest`. The model, and whether to stream, are in the URL."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from seamreach.llm.messages import ContentBlock, Document, Image, Message, Opaque, Text, Thinking, ToolCall, ToolResult
from seamreach.llm.request import ChatRequest, Tool
from seamreach.llm.serialize import bad_field
from seamreach.llm.wire.answering import Incoming, dump, read_body, turn_of
from seamreach.llm.wire.parts import Json


class _Content(msgspec.Struct):
    parts: list[Json]
    role: Literal["user", "model"] = "user"


class _Declaration(msgspec.Struct, rename="camel"):
    name: str
    description: str = ""
    parameters: Json | None = None
    parameters_json_schema: Json | None = None


class _Tools(msgspec.Struct, rename="camel"):
    function_declarations: list[_Declaration] = []


class _Generation(msgspec.Struct, rename="camel"):
    max_output_tokens: int | None = None
    temperature: float | None = None
    stop_sequences: list[str] = []
    response_json_schema: Json | None = None


class _Body(msgspec.Struct, rename="camel"):
    contents: list[_Content]
    system_instruction: _Content | None = None
    tools: list[_Tools] = []
    tool_config: Json | None = None
    generation_config: _Generation = msgspec.field(default_factory=_Generation)


_body = msgspec.json.Decoder(_Body)


def read_request(data: bytes) -> Incoming:
    body, others = read_body(data, _body)
    messages: list[Message] = []
    unanswered: list[ToolCall] = []
    for position, content in enumerate(body.contents):
        try:
            role = "assistant" if content.role == "model" else "user"
            messages += turn_of(role, _parts(content, position, unanswered))
        except ValueError as error:
            raise bad_field(f"contents[{position}]", str(error)) from None
    generation, system = body.generation_config, body.system_instruction
    request = ChatRequest(
        messages=messages,
        system="\n\n".join([str(part.get("text", "")) for part in system.parts]) if system else None,
        tools=[_tool(declared) for group in body.tools for declared in group.function_declarations],
        tool_choice=_tool_choice(body.tool_config),
        output=generation.response_json_schema,
        max_tokens=generation.max_output_tokens,
        temperature=generation.temperature,
        stop=generation.stop_sequences,
        extra={"gemini": others} if others else None,
    )
    return Incoming(request)


def _parts(content: _Content, position: int, unanswered: list[ToolCall]) -> Iterator[tuple[ContentBlock, Json | None]]:
    for at, part in enumerate(content.parts):
        signature = part.get("thoughtSignature")
        yield _block(part, f"call_{position}_{at}", unanswered), {"thoughtSignature": signature} if signature else None


def _block(part: Json, spare_id: str, unanswered: list[ToolCall]) -> ContentBlock:
    match part:
        case {"functionCall": {"name": str(name)} as call}:
            unanswered.append(ToolCall(call.get("id") or spare_id, name, dump(call.get("args") or {}).decode()))
            return unanswered[-1]
        case {"functionResponse": {"name": str(name), "response": dict(response)} as result}:
            # Ids are optional. Without one, a result answers the first waiting call of its name.
            own_id = result.get("id")
            asked = next((c for c in unanswered if (c.id == own_id if own_id else c.name == name)), None)
            if asked:
                unanswered.remove(asked)
            value = response.get("error", response.get("output", response))
            text = Text(value if isinstance(value, str) else dump(value).decode())
            return ToolResult(asked.id if asked else own_id or spare_id, [text], "error" in response)
        case {"text": str(words)}:
            return Thinking(words) if part.get("thought") else Text(words)
        case {"inlineData": dict(media)} | {"fileData": dict(media)}:
            media_type = media.get("mimeType")
            kind = Image if str(media_type).startswith("image/") else Document
            return kind(media_type=media_type, data=media.get("data"), url=media.get("fileUri"))
    return Opaque(part)


def _tool(declared: _Declaration) -> Tool:
    tool = Tool(declared.name, declared.description)
    tool.parameters = declared.parameters_json_schema or declared.parameters or tool.parameters
    return tool


def _tool_choice(config: Json | None) -> str | None:
    match config:
        case {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [str(name)]}}:
            return name
        case {"functionCallingConfig": {"mode": str(mode)}}:
            return {"ANY": "required", "NONE": "none"}.get(mode, "auto")
    return None
