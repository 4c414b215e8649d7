"""A client's Chat Completions request to a `ChatRequest`. What has no neutral form goes to `extra` or `native`."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from seamreach.core.errors import SeamreachError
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
from seamreach.llm.native import Json, Native, media_anchor
from seamreach.llm.request import ChatRequest, Effort, Tool
from seamreach.llm.wire.answering import ISSUER, Incoming, bad_field, invalid, read_as, read_body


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
    content: str | list[Json] | None = None
    name: str | None = None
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
    tools: list[Json] | None = None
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


_PARTS: dict[str, type[Text | _Refusal | _ImagePart | _FilePart]] = {
    "text": Text,
    "refusal": _Refusal,
    "image_url": _ImagePart,
    "file": _FilePart,
}
_body = msgspec.json.Decoder(_Body)


def read_request(data: bytes) -> Incoming:
    body, others = read_body(data, _body)
    if body.n not in (None, 1):
        raise bad_field("n", "a request gets one answer. Leave n out, and send one request for each answer.")
    native, messages, system = Native("openai-chat"), list[Message](), list[Json]()
    try:
        for message in body.messages:
            role, content = message.role, message.content
            # Most of a long history is plain text, which needs nothing.
            if content and type(content) is str and (role == "user" or role == "assistant") and not (
                message.tool_calls or message.name or message.reasoning_content or message.reasoning
                or message.reasoning_details or message.refusal
            ):  # fmt: skip
                messages.append(Message(role, [Text(content)]))
            elif not messages and role in ("system", "developer"):
                text = _message(message, None).text
                system += content if isinstance(content, list) else [{"text": text}]
            else:
                messages.append(_message(message, native))
    except (ValueError, SeamreachError) as error:
        position = next(at for at, each in enumerate(body.messages) if each is message)
        raise _within(f"messages[{position}]", error) from None
    tools, hosted = _tools(body.tools, native) if body.tools else ([], [])
    if hosted:
        others["tools"] = hosted
    output = _schema(body.response_format)
    if body.response_format and output is None:
        others["response_format"] = body.response_format
    request = ChatRequest(
        messages=messages,
        model=body.model,
        system=native.read_system(system) or None if system else None,
        tools=tools,
        tool_choice=body.tool_choice.function.name if isinstance(body.tool_choice, _Tool) else body.tool_choice,
        output=output,
        reasoning=body.reasoning_effort,
        max_tokens=body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens,
        temperature=body.temperature,
        stop=body.stop or (),
        user=body.user or text_field(others, "safety_identifier"),
        session=text_field(others, "prompt_cache_key"),
        extra={"openai-chat": others} if others else None,
        native=native.if_needed(),
    )
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    return Incoming(request, bool(body.stream), with_usage)


def text_field(fields: Json, name: str) -> str | None:
    return value if isinstance(value := fields.get(name), str) else None


def read_message(message: Mapping[str, Any]) -> Message:
    try:
        return _message(msgspec.convert(message, _Message, from_attributes=True), None)
    except msgspec.ValidationError as error:
        raise invalid(error, "message") from None
    except (ValueError, SeamreachError) as error:
        raise _within("message", error) from None


def _within(path: str, error: Exception) -> SeamreachError:
    return SeamreachError(f"{path}.{error}") if isinstance(error, SeamreachError) else bad_field(path, str(error))


def _message(message: _Message, native: Native | None) -> Message:
    role, content = message.role, message.content
    blocks: list[Any]
    if isinstance(content, str):
        blocks = [Text(content)] if content else []
    else:
        blocks = [_noted(part, at, native) for at, part in enumerate(content or ())]
    if message.name and native and role != "tool" and blocks and isinstance(blocks[0], Text):
        native.add("message", blocks[0].text, {"name": message.name})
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
        if isinstance(content, list) and any(part.get("type") != "text" for part in content):
            raise ValueError(f"the content of a {role} message can only be text")
        return Message("system", blocks)
    return Message(role, blocks)


def _noted(fields: Json, at: int, native: Native | None) -> ContentBlock:
    """The neutral block. Its other fields go to `native`, and so does a part of an unknown kind."""
    name = fields.get("type")
    if not isinstance(name, str) or (name not in _PARTS and (native is None or len(fields) == 1)):
        raise bad_field(f"content[{at}].type", f"expected one of {', '.join(_PARTS)}")
    if native and name not in _PARTS:
        native.needs_own_protocol = name  # audio or video, without which the question is another
        return native.stand_in(fields)
    try:
        part = msgspec.convert(fields, _PARTS[name])
    except msgspec.ValidationError as error:
        raise invalid(error, f"content[{at}]") from None
    if native and isinstance(part, Text):
        native.add("text", part.text, fields, ("text", "annotations"))
    elif native and isinstance(part, _ImagePart) and isinstance(part.image_url, _Url):
        native.add("media", media_anchor(part.image_url.url), fields["image_url"], ("url",))
    return _block(part)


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


def _tools(declared: list[Json], native: Native) -> tuple[list[Tool], list[Json]]:
    """The functions, and the tools of other kinds."""
    tools, hosted = list[Tool](), list[Json]()
    for position, fields in enumerate(declared):
        if fields.get("type") not in (None, "function"):
            hosted.append(fields)
            continue
        function = read_as(_Tool, fields, f"tools[{position}]").function
        tools.append(tool := Tool(function.name, function.description or ""))
        tool.parameters = function.parameters or tool.parameters
        native.add("tool", tool.name, fields["function"], _Function.__struct_fields__)
    return tools, hosted


def _schema(response_format: dict[str, Any] | None) -> dict[str, Any] | None:
    match response_format:
        case {"type": "json_schema", "json_schema": {"schema": dict() as schema}}:
            return schema
        case {"type": "json_schema"}:
            raise bad_field("response_format.json_schema.schema", "expected a JSON Schema, as an object")
    return None
