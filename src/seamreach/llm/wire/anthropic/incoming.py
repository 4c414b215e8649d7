"""A client's Messages request to a `ChatRequest`. Top-level fields with no neutral form go to `extra`."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from seamreach.llm.messages import (
    ContentBlock,
    Document,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from seamreach.llm.request import ChatRequest, Effort, Tool
from seamreach.llm.wire.answering import Incoming, bad_field, invalid, read_body, turn_of


class _Part(msgspec.Struct, tag_field="type", gc=False):
    pass


class _Base64(_Part, tag="base64"):
    media_type: str
    data: str


class _Url(_Part, tag="url"):
    url: str


class _PlainText(_Part, tag="text"):
    data: str


class _Image(_Part, tag="image"):
    source: _Base64 | _Url


class _Document(_Part, tag="document"):
    source: _Base64 | _Url | _PlainText
    title: str | None = None


class _Thinking(_Part, tag="thinking"):
    thinking: str
    signature: str | None = None


class _ToolUse(_Part, tag="tool_use"):
    id: str
    name: str
    input: msgspec.Raw


class _ToolResult(_Part, tag="tool_result"):
    tool_use_id: str
    content: str | list[Text | _Image | _Document] | None = None
    is_error: bool | None = None


class _Message(msgspec.Struct, gc=False):
    role: Literal["user", "assistant", "system"]
    content: str | list[msgspec.Raw]
    """Blocks are decoded one by one, so that a kind we have never seen can be kept whole."""


class _Tool(msgspec.Struct):
    name: str
    input_schema: dict[str, Any]
    description: str | None = None


class _ToolChoice(msgspec.Struct):
    type: Literal["auto", "any", "none", "tool"]
    name: str | None = None


class _Format(msgspec.Struct):
    schema: dict[str, Any]


class _OutputConfig(msgspec.Struct):
    effort: Effort | None = None
    format: _Format | None = None


class _Metadata(msgspec.Struct):
    user_id: str | None = None


class _Body(msgspec.Struct):
    messages: list[_Message]
    model: str | None = None
    system: str | list[Text] | None = None
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    output_config: _OutputConfig | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    stop_sequences: list[str] | None = None
    metadata: _Metadata | None = None
    stream: bool | None = None


_KNOWN = ("text", "image", "document", "thinking", "tool_use", "tool_result")
_body = msgspec.json.Decoder(_Body)
_part = msgspec.json.Decoder(Text | _Image | _Document | _Thinking | _ToolUse | _ToolResult)


def read_request(data: bytes) -> Incoming:
    body, others = read_body(data, _body)
    messages: list[Message] = []
    for position, message in enumerate(body.messages):
        if isinstance(message.content, str):
            messages.append(Message(message.role, [Text(message.content)]))
        else:
            messages += turn_of(message.role, _parts(message.content, position))
    config = body.output_config or _OutputConfig()
    request = ChatRequest(
        messages=messages,
        model=body.model,
        system="\n\n".join([part.text for part in body.system]) if isinstance(body.system, list) else body.system,
        tools=[Tool(tool.name, tool.description or "", tool.input_schema) for tool in body.tools or ()],
        tool_choice=_tool_choice(body.tool_choice) if body.tool_choice else None,
        output=config.format.schema if config.format else None,
        reasoning=_effort(others.get("thinking"), config.effort),
        max_tokens=body.max_tokens,
        temperature=body.temperature,
        stop=body.stop_sequences or (),
        user=body.metadata.user_id if body.metadata else None,
        extra={"anthropic": others} if others else None,
    )
    return Incoming(request, bool(body.stream))


def _parts(content: list[msgspec.Raw], position: int) -> Iterator[tuple[ContentBlock, dict[str, Any] | None]]:
    for at, raw in enumerate(content):
        try:
            part = _decode(raw)
            state = {"signature": part.signature} if isinstance(part, _Thinking) and part.signature else None
            yield _result(part) if isinstance(part, _ToolResult) else _block(part), state
        except msgspec.ValidationError as error:
            raise invalid(error, f"messages[{position}].content[{at}]") from None
        except ValueError as error:
            raise bad_field(f"messages[{position}].content[{at}]", str(error)) from None


def _decode(raw: msgspec.Raw) -> Any:
    try:
        return _part.decode(raw)
    except msgspec.ValidationError:
        match data := msgspec.json.decode(raw):
            case {"type": str(kind)} if kind not in _KNOWN:
                return Opaque(data)
        raise


def _block(part: Text | Opaque | _Thinking | _ToolUse | _Image | _Document) -> ContentBlock:
    if isinstance(part, Text | Opaque):
        return part
    if isinstance(part, _ToolUse):
        arguments = str(part.input, "utf-8")
        if not arguments.startswith("{"):
            raise ValueError("the input of a tool_use block must be an object")
        return ToolCall(part.id, part.name, arguments)
    return Thinking(part.thinking) if isinstance(part, _Thinking) else _media(part)


def _result(part: _ToolResult) -> ToolResult:
    content = [Text(part.content)] if isinstance(part.content, str) else part.content or []
    blocks = [block if isinstance(block, Text) else _media(block) for block in content]
    return ToolResult(part.tool_use_id, blocks, bool(part.is_error))


def _media(part: _Image | _Document) -> Image | Document:
    kind, source = Image if isinstance(part, _Image) else Document, part.source
    if isinstance(source, _PlainText):
        media = kind.from_bytes(source.data.encode(), "text/plain")
    else:
        media = (
            kind(url=source.url) if isinstance(source, _Url) else kind(media_type=source.media_type, data=source.data)
        )
    if isinstance(media, Document) and isinstance(part, _Document):
        media.name = part.title
    return media


def _tool_choice(choice: _ToolChoice) -> str:
    if choice.type != "tool":
        return "required" if choice.type == "any" else choice.type
    if not choice.name:
        raise bad_field("tool_choice.name", 'a choice of type "tool" needs the name of the tool')
    return choice.name


def _effort(thinking: Any, effort: Effort | None) -> Effort | None:
    """The nearest neutral word. `thinking` itself stays in `extra`, for a provider of this protocol."""
    match thinking:
        case {"type": "disabled"}:
            return "none"
        case {"type": "enabled", "budget_tokens": int(budget)} if effort is None:
            return "low" if budget < 4096 else "medium" if budget < 16384 else "high"
    return effort
