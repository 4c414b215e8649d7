"""A client's Chat Completions request to a `ChatRequest`. What has no neutral form goes to `extra` or `native`."""

from typing import Any, Literal

import msgspec

from seamreach.core.errors import SeamreachError
from seamreach.llm.messages import (
    OPENAI_PARTS,
    ContentBlock,
    Message,
    OpenAIMessage,
    Text,
    read_openai_part,
)
from seamreach.llm.request import ChatRequest, Effort, Json, Native, Tool, media_anchor
from seamreach.llm.serialize import bad_field, bad_part
from seamreach.llm.wire.answering import Incoming, read_as, read_body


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
    messages: list[OpenAIMessage]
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
                text = message.as_message(message.blocks(read_openai_part)).text
                system += content if isinstance(content, list) else [{"text": text}]
            else:
                messages.append(_message(message, native))
    except (ValueError, SeamreachError) as error:
        position = next(at for at, each in enumerate(body.messages) if each is message)
        raise bad_part(f"messages[{position}]", error) from None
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


def _message(message: OpenAIMessage, native: Native) -> Message:
    """The neutral message. Its other fields go to `native`, and so does a part of an unknown kind."""

    def read_part(fields: Json, at: int) -> ContentBlock:
        kind = fields.get("type")
        if isinstance(kind, str) and kind not in OPENAI_PARTS and len(fields) > 1:
            native.needs_own_protocol = kind  # audio or video, without which the question is another
            return native.stand_in(fields)
        block = read_openai_part(fields, at)
        if kind == "text":
            native.add("text", fields["text"], fields, ("text", "annotations"))
        elif kind == "image_url" and isinstance(image := fields["image_url"], dict):
            native.add("media", media_anchor(image["url"]), image, ("url",))
        return block

    blocks = message.blocks(read_part)
    if message.name and message.role != "tool" and blocks and isinstance(blocks[0], Text):
        native.add("message", blocks[0].text, {"name": message.name})
    return message.as_message(blocks)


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
