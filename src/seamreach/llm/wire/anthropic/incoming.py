"""Reads a client's Messages request."""

from collections.abc import Sequence
from typing import cast, get_args

import msgspec

from seamreach.core.errors import SeamreachError
from seamreach.llm.messages import (
    ContentBlock,
    Document,
    Image,
    Message,
    Opaque,
    ResultPart,
    Role,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from seamreach.llm.request import ChatRequest, Json, Tool, Untranslated
from seamreach.llm.serialize import bad_field, invalid
from seamreach.llm.wire.answering import Incoming, read_as, read_body, turn_of
from seamreach.llm.wire.extras import keep_the_rest, only_fields, other_fields, read_lifetime, read_marker, read_system
from seamreach.llm.wire.openai_fields import read_effort, untranslatable

PROTOCOL = "anthropic"
_DECISIVE = ("mcp_servers", "container", "inference_geo", "compaction", "resumption")
_CAME_WITH_ANSWER = {"text": ("citations", "parsed_output"), "tool_use": ("caller",)}
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_TIERS = {"auto": None, "standard_only": "default"}


class _Source(msgspec.Struct, tag_field="type", forbid_unknown_fields=True, gc=False):
    """Where an image or a document comes from."""


class _Base64(_Source, tag="base64"):
    media_type: str
    data: str


class _Url(_Source, tag="url"):
    url: str


class _PlainText(_Source, tag="text"):
    data: str
    media_type: str = "text/plain"


class _Words(msgspec.Struct, gc=False):
    text: str


class _InnerText(msgspec.Struct, tag="text", forbid_unknown_fields=True, gc=False):
    """A text inside a document or a search result."""

    text: str
    cache_control: Json | None = None
    citations: list[Json] | None = None


class _Blocks(_Source, tag="content"):
    content: str | list[_InnerText]


class _Part(msgspec.Struct, tag_field="type", forbid_unknown_fields=True, kw_only=True, gc=False):
    """A block of a known kind. Few have other fields, and only those are read again to find them."""

    cache_control: Json | None = None


class _Text(_Part, tag="text"):
    text: str


class _Image(_Part, tag="image"):
    source: _Base64 | _Url


class _Document(_Part, tag="document"):
    source: _Base64 | _Url | _PlainText | _Blocks
    title: str | None = None


class _SearchResult(_Part, tag="search_result"):
    content: list[_InnerText]
    source: str = ""
    title: str = ""


class _ToolReference(_Part, tag="tool_reference"):
    """The result of a tool search. Its tool is among the request's."""

    tool_name: str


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
    """The one field that every block has."""

    type: str


class _Message(msgspec.Struct, gc=False):
    role: str
    content: str | list[msgspec.Raw]
    """Blocks are decoded one by one, so that a kind we have never seen can be kept whole."""


class _UsualMessage(_Message, forbid_unknown_fields=True, gc=False):
    """A message with no other fields. Only a request that has another kind is read again to find them."""


class _Tool(msgspec.Struct):
    name: str
    input_schema: Json = {}
    description: str | None = None
    strict: bool | None = None
    type: str | None = None
    cache_control: Json | None = None


class _Body(msgspec.Struct):
    messages: Sequence[_Message]
    model: str | None = None
    system: str | list[Json] | None = None
    tools: list[Json] | None = None
    tool_choice: Json | None = None
    output_config: Json | None = None
    output_format: Json | None = None
    """The earlier name of `output_config.format`."""
    thinking: Json | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop_sequences: list[str] | None = None
    service_tier: str | None = None
    cache_control: Json | None = None
    metadata: Json | None = None
    stream: bool | None = None


class _UsualBody(_Body):
    messages: Sequence[_UsualMessage]


class _RawMessages(msgspec.Struct):
    messages: list[dict[str, msgspec.Raw]]


_Known = _Text | _Image | _Document | _SearchResult | _ToolReference | _Thinking | _ToolUse | _ToolResult
_FIELDS = {part.__struct_config__.tag: ("type", *part.__struct_fields__) for part in get_args(_Known)}
_body = msgspec.json.Decoder(_Body)
_usual_body = msgspec.json.Decoder(_UsualBody)
_head = msgspec.json.Decoder(_Head)
_part = msgspec.json.Decoder(_Known)


def read_request(data: bytes) -> Incoming:
    untranslated, messages = Untranslated(PROTOCOL), list[Message]()
    body: _Body
    try:
        body, others = read_body(data, _usual_body)
    except SeamreachError:
        body, others = read_body(data, _body)
        for fields in msgspec.json.decode(data, type=_RawMessages).messages:
            untranslated.drop("messages", fields, _Message.__struct_fields__)
    for position, message in enumerate(body.messages):
        if (role := _ROLES.get(message.role)) is None:
            untranslated.refused.append(untranslatable(f'messages.role "{message.role[:60]}"'))
            role = "user"
        if isinstance(message.content, str):
            messages.append(Message(role, [Text(message.content)]))
        else:
            parts = _parts(message, position, untranslated)
            if len(parts) == 1 and parts[0][1] is None:  # the usual turn, which needs no sorting
                block = parts[0][0]
                messages.append(Message("tool" if type(block) is ToolResult else role, [block]))
            else:
                messages += turn_of(role, parts)
    user = (body.metadata or {}).get("user_id")
    untranslated.drop("metadata", body.metadata or {}, ("user_id",))
    request = ChatRequest(
        messages=messages,
        model=body.model,
        max_tokens=1 if body.max_tokens == 0 else body.max_tokens,  # 0 warms the cache, as any provider's least does
        temperature=body.temperature,
        top_p=body.top_p,
        top_k=body.top_k,
        stop=body.stop_sequences or (),
        service_tier=body.service_tier and _TIERS.get(body.service_tier, body.service_tier),
        cache=read_lifetime(body.cache_control, "cache_control", untranslated),
        user=user if isinstance(user, str) else None,
    )
    if body.system:
        read_system(request, _system(body.system, untranslated))
    request.tools, others["tools"] = _tools(body.tools or [], untranslated)
    if body.tool_choice:
        others["tool_choice"] = _read_choice(body.tool_choice, request, others["tools"], untranslated)
    others["output_config"] = _read_output(
        {"format": body.output_format} | (body.output_config or {}), request, untranslated
    )
    if body.thinking:
        _read_thinking(body.thinking, request, untranslated)
    elif request.reasoning:
        untranslated.thinking = "unsaid"
    if isinstance(thread := others.get("thread"), dict) and thread.get("previous_message_id"):
        untranslated.refused.append("thread: a request that is translated needs its whole history. Leave `thread` out.")
    keep_the_rest(request, others, untranslated, _DECISIVE)
    return Incoming(request, bool(body.stream))


def _system(system: str | list[Json], untranslated: Untranslated) -> list[Text]:
    if isinstance(system, str):
        return [Text(system)]
    blocks = []
    for position, fields in enumerate(system):
        if fields.get("type", "text") == "text":
            text = read_as(_Words, fields, f"system[{position}]").text
            blocks.append(Text(text, cache=read_marker(fields, untranslated)))
        else:
            untranslated.refused.append(untranslatable(f"system[{position}]"))
        untranslated.drop("system", fields, ("type", "text", "cache_control"))
    return blocks


def _tools(declared: list[Json], untranslated: Untranslated) -> tuple[list[Tool], list[Json]]:
    """The client's own tools, and those that the provider defines."""
    tools, hosted = list[Tool](), list[Json]()
    for position, fields in enumerate(declared):
        if fields.get("type") in (None, "custom"):
            tool = read_as(_Tool, fields, f"tools[{position}]")
            marker = read_marker(fields, untranslated)
            tools.append(Tool(tool.name, tool.description or "", tool.input_schema, tool.strict or None, marker))
            untranslated.drop("tools", fields, _Tool.__struct_fields__)
        else:
            hosted.append(fields)
    return tools, hosted


def _read_choice(choice: Json, request: ChatRequest, hosted: list[Json], untranslated: Untranslated) -> Json | None:
    """Sets the neutral choice. One that concerns the provider's own tools is returned instead."""
    kind, name = choice.get("type"), choice.get("name")
    if kind == "tool" and not isinstance(name, str):
        raise bad_field("tool_choice.name", 'a choice of type "tool" needs the name of the tool')
    is_hosted = hosted and (not request.tools or (name and any(tool.get("name") == name for tool in hosted)))
    if is_hosted or kind not in ("auto", "any", "none", "tool"):
        if kind not in ("auto", "none"):
            untranslated.needs_protocol.append(f"tool_choice {str(name or kind)[:60]}")
        return choice
    request.tool_choice = name if kind == "tool" else "required" if kind == "any" else kind
    if choice.get("disable_parallel_tool_use"):
        request.parallel_tool_calls = False
    untranslated.drop("tool_choice", choice, ("type", "name", "disable_parallel_tool_use"))
    return None


def _read_output(config: Json, request: ChatRequest, untranslated: Untranslated) -> Json:
    """Sets the effort and the output schema, and returns the other fields of `output_config`."""
    if read_effort(request, config.get("effort")):
        config.pop("effort", None)
    match config.pop("format"):
        case {"schema": dict(schema)} as form:
            request.output = schema
            untranslated.drop("output_config.format", form, ("type", "schema"))
        case form if form:
            config["format"] = form
            untranslated.needs_protocol.append("output_config.format")
    return config


def _read_thinking(thinking: Json, request: ChatRequest, untranslated: Untranslated) -> None:
    """Sets the nearest neutral effort, unless the client gave one."""
    untranslated.thinking = str(thinking.get("type"))
    match thinking:
        case {"type": "disabled" | "between_tools"}:
            request.reasoning = "none"
        case {"type": "enabled", "budget_tokens": int(budget)}:
            untranslated.thinking_budget = budget
            request.reasoning = request.reasoning or (
                "low" if budget < 4096 else "medium" if budget < 16384 else "high"
            )
        case _ if untranslated.thinking != "adaptive":
            untranslated.dropped.add("thinking.type")
    is_shown = thinking.get("display") == "summarized"
    untranslated.drop("thinking", thinking, ("type", "budget_tokens", *(["display"] if is_shown else ())))


def _parts(message: _Message, position: int, untranslated: Untranslated) -> list[tuple[ContentBlock, Json | None]]:
    parts: list[tuple[ContentBlock, Json | None]] = []
    try:
        for raw in cast("list[msgspec.Raw]", message.content):
            part = _decode(raw, untranslated, is_answer=message.role == "assistant")
            state = {"signature": part.signature} if type(part) is _Thinking and part.signature else None
            parts.append((_block(part, untranslated), state))
    except msgspec.ValidationError as error:
        raise invalid(error, f"messages[{position}].content[{len(parts)}]") from None
    except ValueError as error:
        raise bad_field(f"messages[{position}].content[{len(parts)}]", str(error)) from None
    return parts


def _decode(raw: msgspec.Raw, untranslated: Untranslated, *, is_answer: bool = False) -> _Known | Opaque:
    """A block whose kind or source has no neutral form is kept whole. The unknown fields of any other are noted."""
    try:
        part: _Known = _part.decode(raw)
        return part
    except msgspec.ValidationError:
        kind = _head.decode(raw).type
    try:
        if kind in _FIELDS:
            part = _part.decode(only_fields(raw, _FIELDS[kind]))
            ignored = _CAME_WITH_ANSWER.get(kind, ()) if is_answer else ()
            untranslated.drop("messages.content", other_fields(raw, _FIELDS[kind]), ignored)
            return part
    except msgspec.ValidationError:
        if kind in ("text", "tool_use", "tool_result"):
            raise
    return Opaque(msgspec.json.decode(raw), PROTOCOL)


def _block(part: _Known | Opaque, untranslated: Untranslated) -> ContentBlock:
    block: Text | ToolCall | ToolResult | Image | Document
    if isinstance(part, _Text):
        block = Text(part.text)
    elif isinstance(part, _ToolResult):
        block = ToolResult(part.tool_use_id, _result_parts(part, untranslated), bool(part.is_error))
    elif isinstance(part, _ToolUse):
        block = ToolCall(part.id, part.name, str(part.input, "utf-8"))
        if block.arguments[0] != "{":
            raise ValueError("the input of a tool_use block must be an object")
    elif isinstance(part, _Thinking):
        return Thinking(part.thinking)
    elif isinstance(part, Opaque):
        return part
    elif isinstance(part, _SearchResult):
        text = _joined(part.content, untranslated)
        block = Text(f"<search_result>\n{part.title}\n{part.source}\n{text}\n</search_result>")
    elif isinstance(part, _ToolReference):
        block = Text(f"[The tool {part.tool_name} can now be called.]")
    else:
        block = _media(part, untranslated)
    if part.cache_control:
        block.cache = read_lifetime(part.cache_control, "cache_control", untranslated)
    return block


def _result_parts(result: _ToolResult, untranslated: Untranslated) -> list[ResultPart]:
    if isinstance(result.content, str):
        return [Text(result.content)]
    blocks = [_block(_decode(raw, untranslated), untranslated) for raw in result.content or ()]
    if len(parts := [block for block in blocks if isinstance(block, ResultPart)]) < len(blocks):
        raise ValueError("a tool_result holds no thinking, calls or other results")
    return parts


def _joined(content: str | list[_InnerText], untranslated: Untranslated) -> str:
    if isinstance(content, str):
        return content
    for inner in content:
        untranslated.drop("messages.content.content", msgspec.structs.asdict(inner), ("text",))
    return "\n".join([inner.text for inner in content])


def _media(part: _Image | _Document, untranslated: Untranslated) -> Image | Document:
    kind, source = Image if isinstance(part, _Image) else Document, part.source
    if isinstance(source, _Url):
        media = kind(url=source.url)
    elif isinstance(source, _Base64):
        media = kind(media_type=source.media_type, data=source.data)
    else:
        text = source.data if isinstance(source, _PlainText) else _joined(source.content, untranslated)
        media = kind.from_bytes(text.encode() or b" ", "text/plain")
    if isinstance(media, Document) and isinstance(part, _Document):
        media.name = part.title
    return media
