"""Checks a request body against the request types of the vendor's own SDK. Unknown keys are refused at any depth."""

import json
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


class Rejected(AssertionError):
    pass


def validate(protocol, body):
    if problems := _CHECKS[protocol](body):
        raise Rejected("\n".join(problems[:5]))


def _chat(body):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    return _problems(body, CompletionCreateParamsStreaming, "body")


def _responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    return _problems(body, ResponseCreateParamsStreaming, "body")


def _anthropic(body):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    # The SDK describes the later API version, which has no temperature. We send the earlier one.
    known = {key: value for key, value in body.items() if key != "temperature"}
    return _problems(known, MessageCreateParamsStreaming, "body")


def _gemini(body):
    from pydantic import ValidationError

    try:
        _gemini_request().model_validate_json(json.dumps(body), by_alias=True, by_name=False)
    except (ValidationError, UserWarning) as error:
        return [str(error)]
    return []


@cache
def _gemini_request():
    from google.genai import types
    from pydantic import BaseModel

    class Request(BaseModel, extra="forbid"):
        contents: list[types.Content]
        systemInstruction: types.Content | None = None
        tools: list[types.Tool] = []
        toolConfig: types.ToolConfig | None = None
        generationConfig: types.GenerationConfig | None = None

    return Request


def _bedrock(body):
    from botocore.validate import ParamValidator

    shape = _converse_shape()
    report = ParamValidator().validate({"modelId": "model", **body}, shape)
    return [report.generate_report()] if report.has_errors() else list(_beyond_botocore(body, shape))


@cache
def _converse_shape():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    service = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))
    return service.operation_model("ConverseStream").input_shape


def _beyond_botocore(value, shape):
    """Its validator leaves the model's enums and maximums to the service."""
    if value not in shape.metadata.get("enum", [value]):
        yield f"{shape.name}: {value!r} is not allowed"
    if "max" in shape.metadata and (value if isinstance(value, int | float) else len(value)) > shape.metadata["max"]:
        yield f"{shape.name} is above its maximum"
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            yield from _beyond_botocore(member, shape.members[name])
    elif shape.type_name == "list":
        for member in value:
            yield from _beyond_botocore(member, shape.member)


def _problems(value, kind, where):
    # Pydantic would check an `Iterable` only when something iterates it, so the types are walked here.
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return []
    if origin in (Annotated, Required, NotRequired):
        return _problems(value, arguments[0], where)
    if origin in (Union, UnionType):
        return _nearest(value, arguments, where)
    if origin is Literal:
        return [] if value in arguments else [f"{where}: {value!r} is not one of {arguments}"]
    if is_typeddict(kind):
        return _fields(value, _hints(kind), where) if isinstance(value, dict) else [f"{where}: not an object"]
    if origin in (dict, Mapping) and isinstance(value, dict):
        return [p for key, member in value.items() for p in _problems(member, arguments[1], f"{where}.{key}")]
    if origin not in (None, dict, Mapping) and isinstance(value, list) and hasattr(origin, "__iter__"):
        return [p for at, member in enumerate(value) for p in _problems(member, arguments[0], f"{where}[{at}]")]
    fits = type(value) is (NoneType if kind is None else kind) or (kind is float and type(value) is int)
    return [] if fits else [f"{where}: {type(value).__name__} is not {kind}"]


def _nearest(value, kinds, where):
    found = []
    for kind in kinds:
        if not (problems := _problems(value, kind, where)):
            return []
        found.append(problems)
    return max(found, key=lambda problems: (problems[0].partition(":")[0].count("["), -len(problems)))


def _fields(value, hints, where):
    if "type" in hints and "type" in value and (wrong := _problems(value["type"], hints["type"], f"{where}.type")):
        return wrong * 9  # another member of the union is meant
    problems = [f"{where}: unknown key {key}" for key in value.keys() - hints.keys()]
    problems += [f"{where}: no {key}" for key in hints.keys() - value.keys() if get_origin(hints[key]) is Required]
    return problems + [p for key in value.keys() & hints for p in _problems(value[key], hints[key], f"{where}.{key}")]


@cache
def _hints(kind):
    return get_type_hints(kind, include_extras=True)


_CHECKS = {
    "openai-chat": _chat,
    "openai-responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
}
