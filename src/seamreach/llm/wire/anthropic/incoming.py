"""A client's Messages request to a `ChatRequest`. What has no neutral form goes to `extra` or `native`."""

from typing import Any, Literal, get_args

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
from seamreach.llm.request import MARKER, ChatRequest, Effort, Json, Native, Tool, media_anchor
from seamreach.llm.serialize import bad_field, invalid
from seamreach.llm.wire.answering import Incoming, read_as, read_body, turn_of
from seamreach.llm.wire.extras import only_fields, other_fields


class _Source(msgspec.Struct, tag_field="type", gc=False):
    pass


class _Base64(_Source, tag="base64"):
    media_type: str
    data: str


class _Url(_Source, tag="url"):
    url: str


class _PlainText(_Source, tag="text"):
    data: str


class _Part(msgspec.Struct, tag_field="type", forbid_unknown_fields=True, gc=False):
    """Few blocks have other fields, and only those are read again to find them."""


class _Text(_Part, tag="text"):
    text: str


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
    content: str | list[msgspec.Raw] | None = None
    is_error: bool | None = None


class _Head(msgspec.Struct):
    """Of a block of any kind."""

    type: str
    source: Any = None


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
    disable_parallel_tool_use: bool | None = None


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
    system: str | list[Json] | None = None
    tools: list[Json] | None = None
    tool_choice: _ToolChoice | None = None
    output_config: Json | None = None
    thinking: Json | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    stop_sequences: list[str] | None = None
    metadata: _Metadata | None = None
    stream: bool | None = None


_Known = _Text | _Image | _Document | _Thinking | _ToolUse | _ToolResult
_FIELDS = {part.__struct_config__.tag: ("type", *part.__struct_fields__) for part in get_args(_Known)}
_body = msgspec.json.Decoder(_Body)
_head = msgspec.json.Decoder(_Head)
_part = msgspec.json.Decoder(_Known)


def read_request(data: bytes) -> Incoming:
    body, others = read_body(data, _body)
    config = read_as(_OutputConfig, body.output_config or {}, "output_config")
    native = Native("anthropic", thinking=body.thinking, effort=config.effort, has_markers=MARKER in others)
    messages: list[Message] = []
    for position, message in enumerate(body.messages):
        if isinstance(message.content, str):
            messages.append(Message(message.role, [Text(message.content)]))
        else:
            messages += turn_of(message.role, _parts(message, position, native))
    tools, hosted = _tools(body.tools or [], native)
    choice, own_choice = _tool_choice(body.tool_choice, tools, hosted) if body.tool_choice else (None, None)
    settings = {key: value for key, value in (body.output_config or {}).items() if key not in ("effort", "format")}
    rest = {"tools": hosted, "tool_choice": own_choice, "output_config": settings}
    others |= {name: value for name, value in rest.items() if value}
    request = ChatRequest(
        messages=messages,
        model=body.model,
        system=_system(body.system, native) if body.system else None,
        tools=tools,
        tool_choice=choice,
        output=config.format.schema if config.format else None,
        reasoning=_effort(body.thinking, config.effort),
        max_tokens=1 if body.max_tokens == 0 else body.max_tokens,  # 0 warms the cache, as any provider's least does
        temperature=body.temperature,
        stop=body.stop_sequences or (),
        user=body.metadata.user_id if body.metadata else None,
        extra={"anthropic": others} if others else None,
        native=native.if_needed(),
    )
    return Incoming(request, bool(body.stream))


def _system(system: str | list[Json], native: Native) -> str | None:
    blocks = [{"type": "text", "text": system}] if isinstance(system, str) else system
    for position, block in enumerate(blocks):
        read_as(Text, block, f"system[{position}]")
    return native.read_system(blocks) or None


def _tools(declared: list[Json], native: Native) -> tuple[list[Tool], list[Json]]:
    """The client's own tools, and those that the provider defines."""
    tools, hosted = list[Tool](), list[Json]()
    for position, fields in enumerate(declared):
        if fields.get("type") in (None, "custom"):
            tool = read_as(_Tool, fields, f"tools[{position}]")
            tools.append(Tool(tool.name, tool.description or "", tool.input_schema))
            native.add("tool", tool.name, fields, _Tool.__struct_fields__)
        else:
            hosted.append(fields)
            native.has_markers |= MARKER in fields
    return tools, hosted


def _parts(message: _Message, position: int, native: Native) -> list[tuple[ContentBlock, Json | None]]:
    parts: list[tuple[ContentBlock, Json | None]] = []
    try:
        for raw in message.content:
            part, others = _decode(raw)
            state = {"signature": part.signature} if type(part) is _Thinking and part.signature else None
            parts.append((_noted(part, others, native, message.role == "assistant"), state))
    except msgspec.ValidationError as error:
        raise invalid(error, f"messages[{position}].content[{len(parts)}]") from None
    except ValueError as error:
        raise bad_field(f"messages[{position}].content[{len(parts)}]", str(error)) from None
    return parts


def _decode(raw: Any) -> tuple[_Known | Opaque, Json | None]:
    """A block, and its other fields."""
    try:
        return _part.decode(raw), None
    except msgspec.ValidationError:
        head = _head.decode(raw)
    source = head.source.get("type") if isinstance(head.source, dict) else None
    if head.type not in _FIELDS or (head.type in ("image", "document") and source in ("file", "content")):
        return Opaque(msgspec.json.decode(raw)), None
    return _part.decode(only_fields(raw, _FIELDS[head.type])), other_fields(raw, _FIELDS[head.type])


def _noted(part: Any, others: Json | None, native: Native, is_answer: bool) -> ContentBlock:
    """The neutral block. Its other fields go to `native`, but for those that came with an answer."""
    if type(part) is Opaque:
        if part.data["type"] in _FIELDS:  # without its file, the question is another
            native.needs_own_protocol = f"{part.data['source']['type']} {part.data['type']}"
        return part if is_answer else native.stand_in(part.data)
    block = _block(part, native)
    if others:
        fields = {MARKER: others.get(MARKER)} if is_answer else others
        match block:
            case Text(text):
                native.add("text", text, fields)
            case ToolCall(call_id):
                native.add("call", call_id, fields)
            case ToolResult(call_id):
                native.add("result", call_id, fields)
            case Image() | Document():
                native.add("media", media_anchor(block.url or part.source.data), fields)
    return block


def _block(part: _Known, native: Native) -> ContentBlock:
    if isinstance(part, _Text):
        return Text(part.text)
    if isinstance(part, _ToolResult):
        return _result(part, native)
    if isinstance(part, _ToolUse):
        arguments = str(part.input, "utf-8")
        if arguments[0] != "{":
            raise ValueError("the input of a tool_use block must be an object")
        return ToolCall(part.id, part.name, arguments)
    return Thinking(part.thinking) if isinstance(part, _Thinking) else _media(part)


def _result(part: _ToolResult, native: Native) -> ToolResult:
    if isinstance(part.content, str):
        return ToolResult(part.tool_use_id, [Text(part.content)], bool(part.is_error))
    blocks: list[Any] = []
    for raw in part.content or ():
        inner, others = _decode(raw)
        if type(inner) in (_Thinking, _ToolUse, _ToolResult):
            raise ValueError("a tool_result holds text, images and documents")
        blocks.append(_noted(inner, others, native, False))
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


def _tool_choice(choice: _ToolChoice, tools: list[Tool], hosted: list[Json]) -> tuple[str | None, Json | None]:
    """The neutral choice, and what only this protocol can say of it."""
    if choice.type == "tool" and not choice.name:
        raise bad_field("tool_choice.name", 'a choice of type "tool" needs the name of the tool')
    if hosted and (not tools or any(tool.get("name") == choice.name for tool in hosted if choice.name)):
        return None, {key: value for key, value in msgspec.structs.asdict(choice).items() if value}
    own = {"disable_parallel_tool_use": True} if choice.disable_parallel_tool_use and tools else None
    return {"any": "required", "tool": choice.name}.get(choice.type, choice.type), own


def _effort(thinking: Any, effort: Effort | None) -> Effort | None:
    """The nearest neutral word. `thinking` itself stays in `native`, for a provider of this protocol."""
    match thinking:
        case {"type": "disabled" | "between_tools"}:
            return "none"
        case {"type": "enabled", "budget_tokens": int(budget)} if effort is None:
            return "low" if budget < 4096 else "medium" if budget < 16384 else "high"
    return effort
