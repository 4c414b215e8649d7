"""Reads a client's Responses request.

A custom tool becomes a function of one string, and a tool in a namespace takes the namespace into its name.
"""

from itertools import takewhile
from typing import TypeVar

import msgspec

from seamreach.llm.messages import (
    CLIENT_ISSUER,
    ContentBlock,
    Document,
    Image,
    Message,
    Opaque,
    ReplayState,
    ResultPart,
    Role,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from seamreach.llm.request import ChatRequest, Json, Tool, Untranslated
from seamreach.llm.serialize import bad_field, invalid
from seamreach.llm.wire.answering import Incoming, ToolForm, read_as, read_body
from seamreach.llm.wire.extras import MARKERS, keep_the_rest, read_marker, read_system
from seamreach.llm.wire.openai_fields import (
    Declaration,
    OpenAIBody,
    arguments_of,
    flat_name,
    read_choice,
    read_effort,
    read_file,
    read_format,
    read_image,
    untranslatable,
)

PROTOCOL = "openai-responses"
STATELESS = "nothing is stored for a request that is translated. Send the whole conversation in `input`."
WRITTEN_BY_PROVIDER = ("_call", "compaction", "mcp_list_tools", "mcp_approval_request")
_DECISIVE = ("prompt", "moderation", "image")
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


class _Message(msgspec.Struct, gc=False):
    role: str
    content: str | list[Json] | None = None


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
    arguments: str | Json | None = None
    input: str | None = None


class _Output(msgspec.Struct, gc=False):
    call_id: str | None = None
    output: str | list[Json] = ""


class _Tools(msgspec.Struct):
    """A namespace, or an item that declares more tools."""

    tools: list[Json]


class _Body(OpenAIBody, kw_only=True):
    input: str | list[Json] | None = None
    instructions: str | None = None
    text: Json | None = None
    reasoning: Json | None = None
    max_output_tokens: int | None = None
    include: list[str] | None = None
    background: bool | None = None
    previous_response_id: str | None = None
    conversation: str | Json | None = None


# An item's id and status come with an answer, and clients send them back. So do a text's annotations and logprobs.
_ITEM_FIELDS = {
    kind: frozenset({"type", "id", "status", "phase", *kind.__struct_fields__})
    for kind in (_Message, _Reasoning, _Call, _Output)
}
_TEXT_FIELDS = frozenset({"type", "text", "refusal", "annotations", "logprobs", "parsed", *MARKERS})
_IMAGE_FIELDS = frozenset({"type", "image_url", "detail", *MARKERS})
_FILE_FIELDS = frozenset({"type", "file_data", "file_url", "filename", *MARKERS})
_ItemT = TypeVar("_ItemT", _Message, _Reasoning, _Call, _Output)
_body = msgspec.json.Decoder(_Body)


def read_request(data: bytes) -> Incoming:
    body, others = read_body(data, _body)
    untranslated, declared = Untranslated(PROTOCOL), body.tools or []
    for name in ("previous_response_id", "conversation", "background"):
        if getattr(body, name):
            untranslated.refused.append(f"{name}: {STATELESS}")
    items = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input or []
    messages = _messages(items, untranslated, declared)
    leading = [*takewhile(lambda m: m.role == "system" and all(type(b) is Text for b in m.content), messages)]
    request = body.as_request(messages[len(leading) :], others, untranslated)
    system = [block for message in leading for block in message.content if isinstance(block, Text)]
    read_system(request, [Text(body.instructions or ""), *system])
    request.max_tokens = body.max_output_tokens
    forms = _read_tools(declared, request, others, untranslated)
    if body.tool_choice:
        read_choice(request, body.tool_choice, others, untranslated)
    if body.text:
        others["text"] = _read_text(dict(body.text), request, untranslated)
    if body.reasoning:
        is_known = read_effort(request, body.reasoning.get("effort"))
        others["reasoning"] = {key: value for key, value in body.reasoning.items() if key != "effort" or not is_known}
    if any(name.endswith("logprobs") for name in body.include or ()):
        untranslated.refused.append(untranslatable("include logprobs"))
    if set(body.include or ()) - {"reasoning.encrypted_content"}:  # that one is always included
        others["include"] = body.include
    keep_the_rest(request, others, untranslated, _DECISIVE)
    return Incoming(request, bool(body.stream), tool_forms=forms)


def _read_text(text: Json, request: ChatRequest, untranslated: Untranslated) -> Json:
    """Sets the answer's format and verbosity, and returns the other fields of `text`."""
    if isinstance(text.get("verbosity"), str):
        request.verbosity = text.pop("verbosity")
    form = text.get("format")
    if isinstance(form, dict) and read_format(request, form.get("type"), form, "text.format", untranslated):
        del text["format"]
    elif form:
        untranslated.needs_protocol.append("text.format")
    return text


def _messages(items: list[Json], untranslated: Untranslated, tools: list[Json]) -> list[Message]:
    """Adds to `tools` those that are declared among the items."""
    messages: list[Message] = []
    for position, item in enumerate(items):
        try:
            kind = item.get("type") or ("message" if "role" in item or "id" not in item else "item_reference")
            if kind == "additional_tools":
                tools += msgspec.convert(item, _Tools).tools
                continue
            if kind == "configuration_update":
                untranslated.drop("input", {kind: item})
                continue
            role, blocks, state = _item(kind, item, untranslated)
        except msgspec.ValidationError as error:
            raise invalid(error, f"input[{position}]") from None
        except ValueError as error:
            raise bad_field(f"input[{position}]", str(error)) from None
        # One answer is a run of items. Any other item is a turn by itself.
        if messages and role == messages[-1].role == "assistant":
            messages[-1].content += blocks
        else:
            messages.append(Message(role, blocks))
        if state:
            _add_state(messages[-1], state, len(blocks))
    for message in messages:
        if message.replay_state:
            _add_state(message, None, 0)
    return messages


def _add_state(message: Message, state: Json | None, count: int) -> None:
    """Gives the last `count` blocks this replay state, and none to any earlier block that has no entry yet."""
    message.replay_state = message.replay_state or ReplayState(CLIENT_ISSUER, [])
    states = message.replay_state.blocks
    states += [None] * (len(message.content) - count - len(states)) + [state] * count


def _item(kind: object, item: Json, untranslated: Untranslated) -> tuple[Role, list[ContentBlock], Json | None]:
    """Whose it is, its blocks, and their replay state."""
    match kind:
        case "message":
            message = _read(_Message, item, untranslated)
            if message.role not in _ROLES:
                untranslated.refused.append(untranslatable(f'input.role "{message.role[:60]}"'))
            state = _state(item, "phase") if "phase" in item else None
            return _ROLES.get(message.role, "user"), [*_content(message.content or "", untranslated)], state
        case "reasoning":
            reasoning = _read(_Reasoning, item, untranslated)
            thinking = Thinking("\n\n".join([part.text for part in reasoning.summary or reasoning.content or ()]))
            return "assistant", [thinking], _state(item, "id", "summary", "content", "encrypted_content")
        case "function_call" | "custom_tool_call":
            call = _read(_Call, item, untranslated)
            name, arguments = flat_name(call.namespace, call.name), arguments_of(call.arguments, call.input)
            return "assistant", [ToolCall(call.call_id, name, arguments)], None
        case "function_call_output" | "custom_tool_call_output":
            output = _read(_Output, item, untranslated)
            return "tool", [ToolResult(output.call_id or "", _content(output.output, untranslated))], None
        case "image_generation_call" if isinstance(data := item.get("result"), str):
            untranslated.drop("input", item, ("type", "id", "status", "result", "output_format"))
            return "assistant", [Image(media_type=f"image/{item.get('output_format') or 'png'}", data=data)], None
        case "item_reference":
            untranslated.refused.append(f"item_reference: {STATELESS}")
    return "assistant" if str(kind).endswith(WRITTEN_BY_PROVIDER) else "user", [Opaque(item, PROTOCOL)], None


def _read(kind: type[_ItemT], item: Json, untranslated: Untranslated) -> _ItemT:
    if not _ITEM_FIELDS[kind].issuperset(item):
        untranslated.drop("input", item, _ITEM_FIELDS[kind])
    return msgspec.convert(item, kind)


def _state(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key)}


def _content(content: str | list[Json], untranslated: Untranslated) -> list[ResultPart]:
    return [Text(content)] if isinstance(content, str) else [_part(fields, untranslated) for fields in content]


def _part(fields: Json, untranslated: Untranslated) -> ResultPart:
    block: Text | Image | Document
    kind, text, known = fields.get("type"), fields.get("text"), _TEXT_FIELDS
    if kind in ("input_text", "output_text", "text", "refusal"):
        if not isinstance(text := fields.get("refusal", "") if kind == "refusal" else text or "", str):
            raise ValueError(f"the text of a part of type {kind} must be a string")
        block = Text(text, is_refusal=kind == "refusal")
    elif kind == "input_image" and isinstance(url := fields.get("image_url"), str):
        block, known = read_image(url, fields.get("detail")), _IMAGE_FIELDS
    elif kind == "input_file" and isinstance(source := fields.get("file_data") or fields.get("file_url"), str):
        block, known = read_file(source, fields.get("filename")), _FILE_FIELDS
    else:
        return Opaque(fields, PROTOCOL)
    if len(fields) > 2:
        block.cache = read_marker(fields, untranslated)
        if not known.issuperset(fields):
            untranslated.drop("input.content", fields, known)
    return block


def _read_tools(
    declared: list[Json], request: ChatRequest, others: Json, untranslated: Untranslated
) -> dict[str, ToolForm]:
    """Sets the client's own tools, and returns the forms of the unusual ones. A provider's own stay in `others`."""
    tools, forms = list[Tool](), dict[str, ToolForm]()
    for position, entry in enumerate(declared):
        path, members, namespace = f"tools[{position}]", [entry], None
        if entry.get("type") == "namespace":
            members, namespace = read_as(_Tools, entry, path).tools, read_as(Declaration, entry, path).name
            untranslated.drop("tools.namespace", entry, ("type", "name", "tools"))
        for fields in members:
            kind = fields.get("type", "function" if namespace else None)
            if kind not in ("function", "custom"):
                others.setdefault("tools", []).append(fields)
                continue
            tool = read_as(Declaration, fields, path).as_tool(is_custom=kind == "custom", untranslated=untranslated)
            untranslated.drop("tools", fields, ("type", *Declaration.__struct_fields__))
            if namespace or kind == "custom":
                form = ToolForm(tool.name, namespace, freeform=kind == "custom")
                tool.name = flat_name(namespace, tool.name)
                forms[tool.name] = form
            tools.append(tool)
    request.tools = tools
    return forms
