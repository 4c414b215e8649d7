"""A client's Responses request to a `ChatRequest`. What has no neutral form goes to `extra` or `native`.

A freeform tool becomes a function of one string, and a tool in a namespace takes the namespace into its name.
"""

from itertools import repeat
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
    read_openai_file,
)
from seamreach.llm.request import TOOL_MODES, ChatRequest, Effort, Json, Native, Tool, media_anchor
from seamreach.llm.serialize import bad_field, invalid
from seamreach.llm.wire.answering import Incoming, ToolForm, dump, read_as, read_body, turn_of
from seamreach.llm.wire.openai_chat.incoming import text_field

_STATELESS = "nothing is stored here. Send the whole conversation in `input`, with store: false."
_WRITTEN_BY_PROVIDER = ("_call", "compaction", "mcp_list_tools", "mcp_approval_request")
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class _Part(msgspec.Struct, gc=False):
    type: Literal["input_text", "output_text", "refusal", "input_image", "input_file"]
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None


class _Message(msgspec.Struct, gc=False):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]


class _Words(msgspec.Struct, gc=False):
    text: str


class _Reasoning(msgspec.Struct, gc=False):
    summary: list[_Words] | None = None
    content: list[_Words] | None = None
    encrypted_content: str | None = None


class _Call(msgspec.Struct, gc=False):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str | None = None
    input: str | None = None


class _Output(msgspec.Struct, gc=False):
    call_id: str
    output: str | list[_Part]


class _Tool(msgspec.Struct):
    name: str
    type: str = "function"
    description: str | None = None
    parameters: Json | None = None
    format: Json | None = None
    tools: "list[_Tool]" = []


class _MoreTools(msgspec.Struct):
    tools: list[Json]


class _Effort(msgspec.Struct):
    effort: Effort | None = None


class _Body(msgspec.Struct):
    input: str | list[Json]
    model: str | None = None
    instructions: str | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    text: Json | None = None
    reasoning: Json | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    user: str | None = None
    stream: bool | None = None
    store: bool | None = None
    background: bool | None = None
    previous_response_id: Any = None
    conversation: Any = None


_body = msgspec.json.Decoder(_Body)


def read_request(data: bytes) -> Incoming:
    body, others = read_body(data, _body)
    for name in ("previous_response_id", "conversation", "background"):
        if getattr(body, name):
            raise bad_field(name, _STATELESS)
    native, declared = Native("openai-responses"), body.tools or []
    messages = [Message.user(body.input)] if isinstance(body.input, str) else _messages(body.input, native, declared)
    leading = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
    system = [body.instructions, *(message.text for message in messages[:leading])]
    tools, forms, hosted = _tools(declared, native)
    text, reasoning = dict(body.text or {}), dict(body.reasoning or {})
    output = _take_schema(text)
    effort = read_as(_Effort, {"effort": reasoning.pop("effort", None)}, "reasoning").effort
    choice = _tool_choice(body.tool_choice)
    rest = {"tools": hosted, "text": text, "reasoning": reasoning, "tool_choice": not choice and body.tool_choice}
    others |= {name: value for name, value in rest.items() if value}
    request = ChatRequest(
        messages=messages[leading:],
        model=body.model,
        system="\n\n".join(filter(None, system)) or None,
        tools=tools,
        tool_choice=choice,
        output=output,
        reasoning=effort,
        max_tokens=body.max_output_tokens,
        temperature=body.temperature,
        user=body.user or text_field(others, "safety_identifier"),
        session=text_field(others, "prompt_cache_key"),
        extra={"openai-responses": others} if others else None,
        native=native.if_needed(),
    )
    return Incoming(request, bool(body.stream), tool_forms=forms)


def _messages(items: list[Json], native: Native, tools: list[Json]) -> list[Message]:
    """Adds to `tools` those that are declared among the items."""
    turns: list[tuple[str, list[tuple[ContentBlock, Json | None]]]] = []
    for position, item in enumerate(items):
        try:
            if item.get("type") == "additional_tools":
                tools += msgspec.convert(item, _MoreTools).tools
                continue
            role, blocks, state = _item(item, native)
        except msgspec.ValidationError as error:
            raise invalid(error, f"input[{position}]") from None
        except ValueError as error:
            raise bad_field(f"input[{position}]", str(error)) from None
        # One answer is a run of items. Any other item is a turn by itself.
        if not (turns and role == turns[-1][0] == "assistant"):
            turns.append((role, []))
        turns[-1][1].extend(zip(blocks, repeat(state)))
    return [message for role, parts in turns for message in turn_of(role, parts)]


def _item(item: Json, native: Native) -> tuple[str, list[ContentBlock], Json | None]:
    """Whose it is, its blocks, and their replay state."""
    match item.get("type") or ("message" if "role" in item or "id" not in item else "item_reference"):
        case "message":
            message = msgspec.convert(item, _Message)
            role = "system" if message.role == "developer" else message.role
            blocks = _content(message.content)
            if role == "system" and not all(isinstance(block, Text) for block in blocks):
                raise ValueError(f"the content of a {message.role} message can only be text")
            if role == "user" and isinstance(message.content, list):
                _note_parts(item["content"], blocks, native)
            return role, [*blocks], _state(item, "phase") if "phase" in item else None
        case "reasoning":
            reasoning = msgspec.convert(item, _Reasoning)
            thinking = Thinking("\n\n".join([part.text for part in reasoning.summary or reasoning.content or ()]))
            return "assistant", [thinking], _state(item, "id", "summary", "content", "encrypted_content")
        case "function_call" | "custom_tool_call":
            call = msgspec.convert(item, _Call)
            arguments = (call.arguments or "{}") if call.input is None else dump({"input": call.input}).decode()
            return "assistant", [ToolCall(call.call_id, _flat(call.namespace, call.name), arguments)], None
        case "function_call_output" | "custom_tool_call_output":
            output = msgspec.convert(item, _Output)
            return "tool", [ToolResult(output.call_id, _content(output.output))], None
        case "item_reference":
            raise ValueError(_STATELESS)
    if str(item["type"]).endswith(_WRITTEN_BY_PROVIDER):
        return "assistant", [Opaque(item)], None
    return "user", [native.stand_in(item)], None


def _note_parts(parts: list[Json], blocks: list[Text | Image | Document], native: Native) -> None:
    for fields, block in zip(parts, blocks, strict=True):
        if isinstance(block, Text):
            native.add("text", block.text, fields, _Part.__struct_fields__)
        else:
            native.add("media", media_anchor(block.data or block.url), fields, _Part.__struct_fields__)


def _state(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key)}


def _content(content: str | list[_Part]) -> list[Text | Image | Document]:
    return [Text(content)] if isinstance(content, str) else [_block(part) for part in content]


def _block(part: _Part) -> Text | Image | Document:
    if part.type not in ("input_image", "input_file"):
        return Text(part.text or part.refusal)
    source = part.image_url or part.file_data or part.file_url
    if not source:
        raise ValueError("no files are stored here. Send the content or its URL in place of a file_id.")
    return Image.from_url(source) if part.type == "input_image" else read_openai_file(source, part.filename)


def _tools(declared: list[Json], native: Native) -> tuple[list[Tool], dict[str, ToolForm], list[Json]]:
    """The client's own tools, the forms of the unusual ones, and those that the provider would run."""
    tools, forms, hosted = list[Tool](), dict[str, ToolForm](), list[Json]()
    for position, raw in enumerate(declared):
        if raw.get("type") not in ("function", "custom", "namespace"):
            hosted.append(raw)
            continue
        entry = read_as(_Tool, raw, f"tools[{position}]")
        if entry.type == "function":
            native.add("tool", entry.name, raw, _Tool.__struct_fields__)
        namespace = entry.name if entry.type == "namespace" else None
        for member in entry.tools if namespace else [entry]:
            tool, freeform = Tool(_flat(namespace, member.name), member.description or ""), member.type == "custom"
            tool.parameters = _ONE_STRING if freeform else member.parameters or tool.parameters
            if grammar := (member.format or {}).get("definition"):
                tool.description += f"\n\nThe input must follow this grammar:\n{grammar}"
            if namespace or freeform:
                forms[tool.name] = ToolForm(member.name, namespace, freeform)
            tools.append(tool)
    return tools, forms, hosted


def _flat(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def _tool_choice(choice: str | Json | None) -> str | None:
    match choice:
        case {"type": "function" | "custom", "name": str(name)}:
            return name
        case str() if choice not in TOOL_MODES:
            raise bad_field("tool_choice", f"expected one of {', '.join(TOOL_MODES)}, or an object that names a tool")
    return choice if isinstance(choice, str) else None


def _take_schema(text: Json) -> Json | None:
    match text.get("format"):
        case {"type": "json_schema", "schema": dict() as schema}:
            del text["format"]
            return schema
        case {"type": "json_schema"}:
            raise bad_field("text.format.schema", "expected a JSON Schema, as an object")
    return None
