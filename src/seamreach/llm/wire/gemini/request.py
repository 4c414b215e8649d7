"""Writes a generateContent request."""

from collections.abc import Iterator
from mimetypes import guess_type

import msgspec

from seamreach.llm.fitting.schemas import described_output, for_gemini
from seamreach.llm.messages import ContentBlock, Document, Image, Message, Opaque, Text, Thinking, ToolCall
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.wire.parts import UNSIGNED, Json, alternating, media_of, present, results_of, with_options

_MODES: dict[str, Json] = {"auto": {"mode": "AUTO"}, "none": {"mode": "NONE"}, "required": {"mode": "ANY"}}
_RESOLUTIONS = {"low": "MEDIA_RESOLUTION_LOW", "original": "MEDIA_RESOLUTION_ULTRA_HIGH"}


def encode(prepared: ProviderRequest) -> Json:
    request, choice, schema = prepared.request, prepared.request.tool_choice, prepared.output_schema
    declarations = [
        present(
            name=tool.name, description=tool.description, parametersJsonSchema=for_gemini(tool.parameters, prepared)
        )
        for tool in request.tools
    ]
    mode = choice and _MODES.get(choice, {"mode": "ANY", "allowedFunctionNames": [choice]})
    if choice in (None, "auto") and any(tool.strict for tool in request.tools):
        mode = {"mode": "VALIDATED"}  # ANY holds calls to their schemas too
    body = present(
        systemInstruction=request.system and {"parts": [{"text": request.system}]},
        tools=declarations and [{"functionDeclarations": declarations}],
        toolConfig=mode and {"functionCallingConfig": mode},
        contents=alternating(_turns(prepared), "parts"),
        generationConfig=present(
            maxOutputTokens=request.max_tokens,
            temperature=request.temperature,
            stopSequences=request.stop,
            responseMimeType="application/json" if schema or prepared.json_mode else None,
            responseJsonSchema=schema and for_gemini(described_output(schema, prepared), prepared),
        ),
    )
    return with_options(body, prepared)


def _turns(prepared: ProviderRequest) -> Iterator[tuple[str, list[Json]]]:
    calls: list[ToolCall] = []
    for message in prepared.request.messages:
        content, role = message.content, "model" if message.role == "assistant" else "user"
        if len(content) == 1 and type(block := content[0]) is Text and message.replay_state is None:
            yield role, [{"text": block.text}]
        elif message.role == "tool":
            yield role, _responses(message, calls, prepared)
        else:
            calls = message.tool_calls
            parts = [part for block, state in message.with_states() if (part := _part(block, state, prepared))]
            if calls and prepared.dialect.signed_calls:
                next(part for part in parts if "functionCall" in part).setdefault("thoughtSignature", UNSIGNED)
            yield role, parts


def _part(block: ContentBlock, state: Json, prepared: ProviderRequest) -> Json | None:
    if isinstance(block, Text):
        return {"text": block.text, **state}
    if isinstance(block, ToolCall):
        return {
            "functionCall": {**_id(block, prepared), "name": block.name, "args": msgspec.Raw(block.arguments)},
            **state,
        }
    if isinstance(block, Thinking):
        return {"text": block.text, "thought": True, **state} if state else None  # unsigned, it is only a summary
    if isinstance(block, Opaque):
        return block.data
    if not isinstance(block, Image | Document):
        return None
    if isinstance(block, Document) and block.name:
        prepared.note("the name of a document was dropped: this model takes none")
    if isinstance(block, Image) and block.detail:
        state = state | {"mediaResolution": {"level": _RESOLUTIONS.get(block.detail, "MEDIA_RESOLUTION_HIGH")}}
    if block.data:
        return {"inlineData": {"mimeType": block.media_type, "data": block.data}, **state}
    media_type = block.media_type or guess_type((block.url or "").partition("?")[0])[0]
    return {"fileData": present(mimeType=media_type, fileUri=block.url), **state}


def _responses(message: Message, calls: list[ToolCall], prepared: ProviderRequest) -> list[Json]:
    responses: list[Json] = []
    media: list[Json] = []
    for call, result in zip(calls, results_of(message), strict=True):
        response = {"error" if result.is_error else "output": result.text}
        responses.append({"functionResponse": {**_id(call, prepared), "name": call.name, "response": response}})
        if attached := media_of(result):
            media += filter(None, [_part(part, {}, prepared) for part in attached])
    return responses + media


def _id(call: ToolCall, prepared: ProviderRequest) -> Json:
    return {"id": call.id} if prepared.dialect.call_ids else {}
