"""A client's Chat Completions request to a `ChatRequest`. Top-level fields with no neutral form go to `extra`."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from seamreach.llm.messages import (
    ContentBlock,
    Document,
    Image,
    Message,
    ReplayState,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from seamreach.llm.request import ChatRequest, Effort, Tool
from seamreach.llm.wire.answering import ISSUER, Incoming, bad_field, invalid, read_body


class _Part(msgspec.Struct, tag_field="type", gc=False):
    pass


class _Refusal(_Part, tag="refusal"):
    refusal: str


class _Url(msgspec.Struct, gc=False):
    url: str


class _ImagePart(_Part, tag="image_url"):
    image_url: _Url | str


class _File(msgspec.Struct, gc=False):
    file_data: str
    filename: str | None = None


class _FilePart(_Part, tag="file"):
    file: _File


class _Invocation(msgspec.Struct, gc=False):
    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(msgspec.Struct, gc=False):
    id: str
    function: _Invocation


class _Message(msgspec.Struct, gc=False):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Text | _Refusal | _ImagePart | _FilePart] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    refusal: str | None = None


class _Function(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(msgspec.Struct):
    """Also the shape of a `tool_choice` that names one."""

    function: _Function


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Body(msgspec.Struct):
    messages: list[_Message]
    model: str | None = None
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | _Tool | None = None
    response_format: dict[str, Any] | None = None
    reasoning_effort: Effort | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None
    stop: str | list[str] | None = None
    user: str | None = None
    n: int | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


_body = msgspec.json.Decoder(_Body)


def read_request(data: bytes) -> Incoming:
    body, others = read_body(data, _body)
    if body.n not in (None, 1):
        raise bad_field("n", "a request gets one answer. Leave n out, and send one request for each answer.")
    messages: list[Message] = []
    try:
        for message in body.messages:
            messages.append(_message(message))
    except ValueError as error:
        raise bad_field(f"messages[{len(messages)}]", str(error)) from None
    leading = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
    output = _schema(body.response_format)
    if body.response_format and output is None:
        others["response_format"] = body.response_format
    request = ChatRequest(
        messages=messages[leading:],
        model=body.model,
        system="\n\n".join([_instructions(message) for message in messages[:leading]]) or None,
        tools=[_tool(tool.function) for tool in body.tools or ()],
        tool_choice=body.tool_choice.function.name if isinstance(body.tool_choice, _Tool) else body.tool_choice,
        output=output,
        reasoning=body.reasoning_effort,
        max_tokens=body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens,
        temperature=body.temperature,
        stop=body.stop or (),
        user=body.user,
        extra={"openai-chat": others} if others else None,
    )
    return Incoming(request, bool(body.stream), bool(body.stream_options and body.stream_options.include_usage))


def read_message(message: Mapping[str, Any]) -> Message:
    try:
        return _message(msgspec.convert(message, _Message, from_attributes=True))
    except msgspec.ValidationError as error:
        raise invalid(error, "message") from None
    except ValueError as error:
        raise bad_field("message", str(error)) from None


def _message(message: _Message) -> Message:
    role, content = message.role, message.content
    blocks: list[Any] = [] if not content else [Text(content)] if isinstance(content, str) else [*map(_block, content)]
    if role == "assistant":
        if thinking := message.reasoning_content or message.reasoning:
            blocks.insert(0, Thinking(thinking))
        if message.refusal:
            blocks.append(Text(message.refusal))
        for call in message.tool_calls or ():
            blocks.append(ToolCall(call.id, call.function.name, _arguments(call.function.arguments)))
        if details := message.reasoning_details:
            return Message(role, blocks, ReplayState(ISSUER, turn={"reasoning_details": details}))
    elif role == "tool":
        if message.tool_call_id is None:
            raise ValueError("a tool message needs the tool_call_id of the call that it answers")
        blocks = [ToolResult(message.tool_call_id, blocks)]
    elif content is None:
        raise ValueError(f"a {role} message needs content")
    elif role != "user":
        if not all(isinstance(block, Text) for block in blocks):
            raise ValueError(f"the content of a {role} message can only be text")
        return Message("system", blocks)
    return Message(role, blocks)


def _block(part: Text | _Refusal | _ImagePart | _FilePart) -> ContentBlock:
    if isinstance(part, Text):
        return part
    if isinstance(part, _Refusal):
        return Text(part.refusal)
    if isinstance(part, _ImagePart):
        return Image.from_url(part.image_url if isinstance(part.image_url, str) else part.image_url.url)
    return read_file(part.file.file_data, part.file.filename)


def read_file(data: str, name: str | None) -> Document:
    is_url = ":" in data[:8]  # otherwise bare base64, which OpenAI takes only for a PDF
    document = Document.from_url(data) if is_url else Document(media_type="application/pdf", data=data)
    document.name = name
    return document


def _arguments(arguments: str | dict[str, Any] | None) -> str:
    return (arguments or "{}") if isinstance(arguments, str | None) else msgspec.json.encode(arguments).decode()


def _instructions(message: Message) -> str:
    return "\n\n".join([block.text for block in message.content if isinstance(block, Text)])


def _tool(function: _Function) -> Tool:
    tool = Tool(function.name, function.description or "")
    tool.parameters = function.parameters or tool.parameters
    return tool


def _schema(response_format: dict[str, Any] | None) -> dict[str, Any] | None:
    match response_format:
        case {"type": "json_schema", "json_schema": {"schema": dict() as schema}}:
            return schema
        case {"type": "json_schema"}:
            raise bad_field("response_format.json_schema.schema", "expected a JSON Schema, as an object")
    return None
