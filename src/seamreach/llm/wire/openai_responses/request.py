"""Writes a Responses request."""

from collections.abc import Sequence

from seamreach.llm.fitting.schemas import openai_format
from seamreach.llm.messages import ContentBlock, Document, Image, Message, Opaque, Text, Thinking, ToolCall, ToolResult
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import TOOL_MODES
from seamreach.llm.wire.parts import Json, cache_key, file_name, media_of, present, result_text, results_of

_LONGEST_ITEM_ID = 64


def encode(prepared: ProviderRequest) -> Json:
    request, choice = prepared.request, prepared.request.tool_choice
    # Left unsaid, `strict` is on, and makes every optional parameter required.
    tools = [
        present(type="function", name=tool.name, description=tool.description, parameters=tool.parameters, strict=False)
        for tool in request.tools
    ]
    return present(
        model=prepared.model,
        stream=True,
        store=False,
        instructions=request.system,
        tools=tools,
        tool_choice=choice if choice is None or choice in TOOL_MODES else {"type": "function", "name": choice},
        input=_items(prepared),
        text=_format(prepared),
        max_output_tokens=request.max_tokens,
        temperature=request.temperature,
        prompt_cache_key=cache_key(prepared),
    )


def _format(prepared: ProviderRequest) -> Json | None:
    if prepared.output_schema is not None:
        return {"format": {"type": "json_schema", **openai_format(prepared.output_schema, prepared)}}
    return {"format": {"type": "json_object"}} if prepared.json_mode else None


def _items(prepared: ProviderRequest) -> list[Json]:
    items: list[Json] = []
    for message in prepared.request.messages:
        content = message.content
        if len(content) == 1 and type(block := content[0]) is Text and message.replay_state is None:
            items.append({"role": message.role, "content": block.text})
        elif message.role == "assistant":
            items += _assistant(message, prepared)
        elif message.role == "tool":
            items += map(_result, results_of(message))
        else:
            items.append({"role": message.role, "content": _parts(content)})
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
            content = [{"type": "output_text", "text": block.text, "annotations": state.get("annotations", [])}]
            fields = present(id=item_id, phase=state.get("phase"), content=content)
            items.append({"type": "message", "role": "assistant", "status": "completed", **fields})
        elif isinstance(block, Text) and block.text:
            items.append(present(role="assistant", content=block.text, phase=state.get("phase")))
        elif isinstance(block, Thinking) and _is_replayable(state):
            items.append({"type": "reasoning", "summary": [], **state})
        elif isinstance(block, Opaque):
            items.append(block.data)
    return items


def _is_replayable(state: Json) -> bool:
    # Nothing is stored, so an item that is only an id cannot be found again.
    return bool(state.get("encrypted_content") or state.get("content"))


def _result(result: ToolResult) -> Json:
    text, media = result_text(result), media_of(result)
    output = _parts([Text(text), *media]) if media else text
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _parts(blocks: Sequence[ContentBlock]) -> list[Json]:
    return [_part(block) for block in blocks if isinstance(block, Text | Image | Document)]


def _part(block: Text | Image | Document) -> Json:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    if isinstance(block, Image):
        return {"type": "input_image", "image_url": block.as_url(), "detail": "auto"}
    if block.data:
        return {"type": "input_file", "filename": file_name(block), "file_data": block.as_url()}
    return {"type": "input_file", "file_url": block.url}
