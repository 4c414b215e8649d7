"""Walks the installed SDKs' request types. In translation, each field is carried, refused or noticed."""

import json
import re
from collections import abc
from enum import EnumType
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Literal, NotRequired, Required, Union, get_args, get_origin

import pytest
from anthropic.types import message_create_params as messages
from anthropic.types.beta import message_create_params as beta_messages
from google.genai import types as gemini
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from seamreach import Seam, SeamreachError
from seamreach.llm.request import Original
from seamreach.testing.protocols import PROTOCOLS

TARGETS = {
    "openai-chat": "vllm/m",
    "openai-responses": "openai/gpt-4.1",
    "anthropic": "anthropic/claude-sonnet-4-5",
    "gemini": "google/gemini-3-flash",
    "bedrock": "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
}
ASK = {"role": "user", "content": "Hi"}
ANSWER = {"role": "assistant", "content": "Hello"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
# By protocol: the rest of a request, the field that holds the history, and a call for a result to answer.
SURROUNDINGS = {
    "openai-chat": (
        {"tools": [{"type": "function", "function": {"name": name}} for name in ("QUJD", "REVG")]},
        "messages",
        {"role": "assistant", "tool_calls": [{"id": "QUJD", "function": {"name": "QUJD"}}]},
    ),
    "openai-responses": (
        {"tools": [{"type": "function", "name": name} for name in ("QUJD", "REVG")]},
        "input",
        {"type": "function_call", "call_id": "QUJD", "name": "QUJD"},
    ),
    "anthropic": (
        {"tools": [{"name": name, "input_schema": SCHEMA} for name in ("QUJD", "REVG")]},
        "messages",
        {"role": "assistant", "content": [{"type": "tool_use", "id": "QUJD", "name": "QUJD", "input": {}}]},
    ),
}
# Google's types mark no field as required, so these are the plainest values that are valid.
GEMINI_PLAIN = {
    gemini.ContentDict: {"parts": [{"text": "Well"}]},
    gemini.PartDict: {"text": "Well"},
    gemini.BlobDict: {"mime_type": "image/png", "data": "QUJD"},
    gemini.FunctionResponseDict: {"name": "QUJD", "response": {"output": "Sunny"}},
    gemini.FunctionCallDict: {"name": "QUJD"},
    gemini.FunctionDeclarationDict: {"name": "third"},
}
# The fields that are right to have no effect, as patterns of their paths.
WITHOUT_EFFECT = (
    # The gateway itself reads these.
    r"^<>\.model$|\.include_usage$",
    # These come with an answer, and clients send them back. They tell a model nothing.
    r"^<>\.input<\w+>\.(id|status|phase)$|<output_text>\.(annotations|logprobs)",
    r"<assistant>\.content(<text>\.citations|<tool_use>\.caller)",
    # Claude, Gemini and Bedrock enforce every output schema.
    r"json_schema(>|<>)\.strict$",
    # Gemini reads no role on its instruction, and no signature on a user's part.
    r"system_instruction<>\.role$|\.thought_signature$",
    # An object fits a root that may also be null, and the walk's schemas have no properties to order.
    r"(parameters|response_schema)<>\.(nullable|property_ordering)$",
)


class GeminiBody(TypedDict, total=False):
    contents: list[gemini.ContentDict]
    system_instruction: gemini.ContentDict
    tools: list[gemini.ToolDict]
    tool_config: gemini.ToolConfigDict
    generation_config: gemini.GenerationConfigDict
    safety_settings: list[gemini.SafetySettingDict]
    service_tier: gemini.ServiceTier
    cached_content: str
    labels: dict[str, str]


@cache
def fields_of(kind):
    return get_type_hints(kind)


def alternatives(hint):
    """The types and literal values that a hint allows, but for None."""
    origin = get_origin(hint)
    if origin in (Required, NotRequired, Annotated):
        return alternatives(get_args(hint)[0])
    if origin in (Union, UnionType):
        return [each for member in get_args(hint) for each in alternatives(member)]
    if origin is Literal:
        return [Literal[value] for value in get_args(hint)]
    return [] if hint is NoneType else [hint]


def member_of(kind):
    """The type of a list's members, or None for any other type."""
    is_list = get_origin(kind) in (list, abc.Iterable, abc.Sequence) or "Sequence" in str(get_origin(kind))
    return get_args(kind)[0] if is_list else None


def samples(kind):
    """Values of one type. The first is the plainest, and an object has only its required fields."""
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        required = [name for name, hint in hints.items() if get_origin(hint) is Required or name == "schema"]
        return [GEMINI_PLAIN.get(kind) or {name: samples(alternatives(hints[name])[0])[0] for name in required}]
    if isinstance(kind, EnumType):
        return [member.value for member in kind]
    if member := member_of(kind):
        return [[value] for each in alternatives(member) for value in samples(each)]
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    plain = {str: ["QUJD", "REVG"], bytes: ["QUJD", "REVG"], int: [2000, 5000], float: [0.5, 0.7], bool: [True, False]}
    return plain.get(kind, [SCHEMA, SCHEMA | {"required": ["city"]}])


class Walk:
    """Sets one field at a time, and finds those that change neither the body, the notices nor the refusal."""

    def __init__(self, seam, client, model):
        self.seam, self.client, self.model = seam, client, model
        self.silent, self.count = [], 0

    async def outcome(self, body):
        data = json.dumps(body).encode()
        try:
            request = PROTOCOLS[self.client].read(data).request
        except SeamreachError as error:
            return None, [], str(error)
        request.original = Original(self.client, data, {}, request)
        [sent] = await self.seam.explain(request, model=self.model)
        return sent.body, sent.notices, sent.refusal

    async def object(self, kind, plain, place, path):
        """`place` makes a whole request around a value of this kind."""
        if kind is gemini.SchemaDict and re.search(r"(any_of|items|properties|defs)<", path):
            return  # A schema holds schemas without end.
        before = await self.outcome(place(plain))
        for name, hint in fields_of(kind).items():
            choices = alternatives(hint)
            if (name in plain or name == "type") and len(choices) == 1 and get_origin(choices[0]) is Literal:
                continue  # it only says which kind of object this is
            await self.field(choices, before, lambda value, name=name: place(plain | {name: value}), f"{path}.{name}")

    async def field(self, choices, before, place, path):
        self.count += 1
        values = [value for kind in choices for value in samples(kind)]
        has_members = any(is_typeddict(kind) or member_of(kind) for kind in choices)
        counted = self.count
        for kind in choices:
            member = member_of(kind)
            for inner in filter(is_typeddict, alternatives(member) if member else [kind]):
                await self.descend(inner, before, (lambda value: place([value])) if member else place, path)
        if has_members and self.count > counted:
            return
        for value in values:
            if await self.outcome(place(value)) != before:
                return
        self.silent.append(path)

    async def descend(self, kind, before, place, path):
        """Walks an object's fields, unless the whole of it is refused or dropped with a notice."""
        [plain] = samples(kind)
        _, notices, refusal = await self.outcome(place(plain))
        new = [notice for notice in notices if notice not in before[1] and "the name of" not in notice]
        is_dropped = any(" dropped" in notice or "placeholder" in notice for notice in new)
        if not (refusal or is_dropped):
            await self.object(kind, plain, place, f"{path}<{plain.get('type') or plain.get('role') or ''}>")


async def walked(client, kind, target, place):
    vendor = TARGETS[target].partition("/")[0]
    async with Seam(
        {"providers": {vendor: {"base_url": "http://127.0.0.1:9", "api_key": "dummy", "protocol": target}}}
    ) as seam:
        walk = Walk(seam, client, TARGETS[target])
        await walk.object(kind, {}, place, "<>")
    return walk


@pytest.mark.parametrize(
    ("client", "kind", "target"),
    [
        pytest.param(client, kind, target, id=f"{kind.__module__.removesuffix('_create_params')} to {target}")
        for client, kind in (
            ("openai-chat", chat.CompletionCreateParamsBase),
            ("openai-responses", responses.ResponseCreateParamsBase),
            ("anthropic", messages.MessageCreateParamsBase),
            ("anthropic", beta_messages.MessageCreateParamsBase),
        )
        for target in TARGETS
        if target != client
    ],
)
async def test_every_field_is_carried_refused_or_noticed(client, kind, target):
    rest, history, call = SURROUNDINGS[client]

    def place(fields):
        turns = fields.get(history, [])
        return rest | fields | {history: [ASK, call, *turns, ASK, ANSWER, ASK] if isinstance(turns, list) else turns}

    walk = await walked(client, kind, target, place)
    assert sorted({path for path in walk.silent if not re.search("|".join(WITHOUT_EFFECT), path)}) == []
    assert walk.count > 60


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "gemini"])
async def test_every_gemini_field_is_carried_refused_or_noticed(target):
    """Google's SDK has a type for each object of a body, in snake_case, but none for the body as a whole."""
    ask, answer = ({"role": role, "parts": [{"text": "Hi"}]} for role in ("user", "model"))
    call = {"role": "model", "parts": [{"functionCall": {"id": name, "name": name}} for name in ("QUJD", "REVG")]}
    declared = {"functionDeclarations": [{"name": name} for name in ("QUJD", "REVG")]}

    def place(fields):
        turns = [ask, call, *fields.get("contents", []), ask, answer, ask]
        return fields | {"contents": turns, "tools": [declared, *fields.get("tools", [])]}

    walk = await walked("gemini", GeminiBody, target, place)
    assert sorted({path for path in walk.silent if not re.search("|".join(WITHOUT_EFFECT), path)}) == []
    assert walk.count > 60
