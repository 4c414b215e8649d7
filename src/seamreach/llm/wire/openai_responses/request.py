"""Writes a Responses request."""

from collections.abc import Sequence

from seamreach.llm.fitting.history import marker_of
from seamreach.llm.fitting.schemas import openai_format
from seamreach.llm.messages import (
    ContentBlock,
    Image,
    Message,
    Opaque,
    ResultPart,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import TOOL_MODES
from seamreach.llm.wire.parts import (
    Json,
    cache_breakpoint,
    file_name,
    media_of,
    openai_cache_fields,
    present,
    result_text,
    results_of,
    with_options,
)

_LONGEST_ITEM_ID = 64


def encode(prepared: ProviderRequest) -> Json:
    request = prepared.request
    # Left unsaid, `strict` is on, and makes every optional parameter required.
    tools = [
        present(type="function", name=t.name, description=t.description, parameters=t.parameters, strict=bool(t.strict))
        for t in request.tools
    ]
    instructions, items = request.system, _items(prepared)
    if prepared.json_mode and instructions:  # this mode needs the word "JSON" in `input`, where `instructions` are not
        instructions, items = None, [{"role": "system", "content": instructions}, *items]
    body = present(
        model=prepared.model,
        stream=True,
        store=False,
        instructions=instructions,
        tools=tools,
        tool_choice=_tool_choice(prepared),
        input=items,
        text=_format(prepared),
        max_output_tokens=request.max_tokens,
        temperature=request.temperature,
        **openai_cache_fields(prepared),
    )
    return with_options(body, prepared)


def _tool_choice(prepared: ProviderRequest) -> str | Json | None:
    choice, allowed = prepared.request.tool_choice, prepared.request.allowed_tools
    if allowed:
        tools = [{"type": "function", "name": name} for name in allowed]
        return {"type": "allowed_tools", "mode": choice or "auto", "tools": tools}
    return choice if choice is None or choice in TOOL_MODES else {"type": "function", "name": choice}


def _format(prepared: ProviderRequest) -> Json | None:
    if prepared.output_schema is not None:
        return {"format": {"type": "json_schema", **openai_format(prepared.output_schema, prepared)}}
    return {"format": {"type": "json_object"}} if prepared.json_mode else None


def _items(prepared: ProviderRequest) -> list[Json]:
    items: list[Json] = []
    for message in prepared.request.messages:
        content, role = message.content, message.role
        if len(content) == 1 and type(block := content[0]) is Text and not (message.replay_state or block.cache):
            # llama.cpp needs the type of an assistant's message.
            items.append(
                {"type": "message", "role": role, "content": block.text}
                if role == "assistant"
                else {"role": role, "content": block.text}
            )
        elif role == "assistant":
            items += _assistant(message, prepared)
        elif role == "tool":
            items += [_result(result, prepared) for result in results_of(message)]
        elif isinstance(first := content[0], Opaque) and not str(first.data.get("type")).startswith("input_"):
            items += [block.data for block in content if isinstance(block, Opaque)]  # whole items, and not parts
        else:
            items.append({"role": message.role, "content": _parts(content, prepared)})
    return items


def _assistant(message: Message, prepared: ProviderRequest) -> list[Json]:
    blocks, with_ids = list(message.with_states()), False
    if message.replay_state:
        while blocks and isinstance(blocks[-1][0], Thinking):  # refused without the item that it led to
            blocks.pop()
        # An id ties its item to the reasoning before it, so ids go back only if all of that does.
        with_ids = all(_is_replayable(state) for block, state in blocks if isinstance(block, Thinking))
        if not with_ids or len(blocks) < len(message.content):
            prepared.note("reasoning that was not encrypted, or that led to no answer, was dropped")
    items: list[Json] = []
    for block, state in blocks:
        item_id = state.get("id") if with_ids else None
        if isinstance(block, ToolCall):
            call = {"type": "function_call", "call_id": block.id, "name": block.name, "arguments": block.arguments}
            if state:
                is_accepted = str(item_id).startswith("fc_") and len(str(item_id)) <= _LONGEST_ITEM_ID
                call |= present(id=item_id if is_accepted else None, namespace=state.get("namespace"))
            items.append(call)
        elif isinstance(block, Text) and item_id:
            text = {"type": "output_text", "text": block.text, "annotations": state.get("annotations", [])}
            content = [{"type": "refusal", "refusal": block.text} if block.is_refusal else text]
            fields = present(id=item_id, phase=state.get("phase"), content=content)
            items.append({"type": "message", "role": "assistant", "status": "completed", **fields})
        elif isinstance(block, Text) and block.text:
            items.append(present(type="message", role="assistant", content=block.text, phase=state.get("phase")))
        elif isinstance(block, Thinking) and _is_replayable(state):
            items.append({"type": "reasoning", "summary": [], **state})
        elif isinstance(block, Opaque):
            items.append(block.data)
        elif isinstance(block, Image):  # Fitting has left only those that this provider generated.
            items.append(state | {"result": block.data})
    return items


def _is_replayable(state: Json) -> bool:
    # Nothing is stored, so an item that is only an id cannot be found again.
    return bool(state.get("encrypted_content") or state.get("content"))


def _result(result: ToolResult, prepared: ProviderRequest) -> Json:
    text, media = result_text(result), media_of(result)
    output = _parts([Text(text), *media], prepared) if media else text
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _parts(blocks: Sequence[ContentBlock], prepared: ProviderRequest) -> list[Json]:
    parts = [block for block in blocks if isinstance(block, ResultPart)]
    return [_part(block) | cache_breakpoint(marker_of(block), prepared) for block in parts]


def _part(block: ResultPart) -> Json:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    if isinstance(block, Image):
        return {"type": "input_image", "image_url": block.as_url(), "detail": block.detail or "auto"}
    if isinstance(block, Opaque):
        return block.data
    if block.data:
        return {"type": "input_file", "filename": file_name(block), "file_data": block.as_url()}
    return {"type": "input_file", "file_url": block.url}
