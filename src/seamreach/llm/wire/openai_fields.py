"""Reads the fields that a Chat Completions request and a Responses request have in common."""

from typing import get_args

import msgspec

from seamreach.llm.messages import (
    Document,
    Image,
    Message,
)
from seamreach.llm.request import TOOL_MODES, ChatRequest, Effort, Json, Tool, Untranslated
from seamreach.llm.wire.answering import dump, read_as
from seamreach.llm.wire.extras import read_lifetime

_EFFORTS: tuple[Effort, ...] = get_args(Effort)
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class OpenAIBody(msgspec.Struct, kw_only=True):
    """The fields that Chat Completions and Responses share."""

    model: str | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    top_logprobs: int | None = None
    service_tier: str | None = None
    cache_control: Json | None = None
    prompt_cache_options: Json | None = None
    prompt_cache_retention: str | None = None
    user: str | None = None
    safety_identifier: str | None = None
    store: bool | None = None
    stream: bool | None = None
    stream_options: Json | None = None

    def as_request(self, messages: list[Message], others: Json, untranslated: Untranslated) -> ChatRequest:
        """A request with these fields. The tools and the choice among them differ in form, and are left out."""
        session = others.get("prompt_cache_key")
        request = ChatRequest(
            messages,
            model=self.model,
            parallel_tool_calls=self.parallel_tool_calls,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            frequency_penalty=self.frequency_penalty or None,  # clients send 0 by habit, and some models refuse it
            presence_penalty=self.presence_penalty or None,
            seed=self.seed,
            service_tier=None if self.service_tier == "auto" else self.service_tier,
            user=self.user or self.safety_identifier,
            session=session if isinstance(session, str) else None,
        )
        if self.top_logprobs:
            untranslated.refused.append(untranslatable("top_logprobs"))
        if self.store or (self.user and self.safety_identifier):
            untranslated.drop(
                "", {"store": self.store or None, "safety_identifier": self.user and self.safety_identifier}
            )
        if self.stream_options:
            untranslated.drop("stream_options", self.stream_options, ("include_usage",))
        if options := self.prompt_cache_options:
            request.cache = read_lifetime(options, "prompt_cache_options", untranslated)
            if options.get("mode") == "explicit":
                untranslated.dropped.add("prompt_cache_options.mode")
        elif retention := self.prompt_cache_retention:
            request.cache = "24h" if retention == "24h" else "5m"
        elif self.cache_control:
            request.cache = read_lifetime(self.cache_control, "cache_control", untranslated)
        return request


class Declaration(msgspec.Struct):
    """A function or a custom tool, as either of OpenAI's protocols declares it."""

    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None

    def as_tool(self, *, is_custom: bool, untranslated: Untranslated) -> Tool:
        tool = Tool(self.name, self.description or "", strict=self.strict or None)
        tool.parameters = _ONE_STRING if is_custom else self.parameters or tool.parameters
        match self.format:
            case {"definition": grammar} | {"grammar": {"definition": grammar}}:
                tool.description += f"\n\nThe input must follow this grammar:\n{grammar}"
                untranslated.dropped.add("the enforcement of tools.format")
        return tool


class _Schema(msgspec.Struct):
    schema: Json
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


def untranslatable(field: str) -> str:
    """The refusal for a field that only a relayed request can keep."""
    return f"{field}: this cannot be translated. Leave it out, or choose a model whose provider speaks your protocol."


def read_effort(request: ChatRequest, effort: object) -> bool:
    """Sets the request's effort. Returns False for one that has no neutral name."""
    request.reasoning = next((known for known in _EFFORTS if known == effort), None) if effort else None
    return effort is None or request.reasoning is not None


def read_format(request: ChatRequest, kind: object, fields: object, path: str, untranslated: Untranslated) -> bool:
    """Sets what form the answer must have. Returns False for a format that has no neutral form."""
    if kind == "json_schema" and isinstance(fields, dict) and "schema" in fields:
        asked = read_as(_Schema, fields, path)
        request.output, request.output_strict = asked.schema, bool(asked.strict)
        request.output_name, request.output_description = asked.name, asked.description
        untranslated.drop(path, fields, ("type", *_Schema.__struct_fields__))
    elif kind == "json_object":
        request.json_mode = True
    return kind == "text" or request.output is not None or bool(request.json_mode)


def read_choice(request: ChatRequest, choice: str | Json, others: Json, untranslated: Untranslated) -> None:
    """Sets `tool_choice` and `allowed_tools`. A choice that concerns a provider's own tools stays in `others`."""
    match choice:
        case str() if choice in TOOL_MODES and (request.tools or not others.get("tools")):
            request.tool_choice = choice
            return
        case {"type": "allowed_tools", "allowed_tools": {"tools": list(listed), **rest}} | {
            "type": "allowed_tools",
            "tools": list(listed),
            **rest,
        }:
            request.allowed_tools = names = [name for entry in listed if (name := _chosen_name(entry))]
            is_forced = rest.get("mode") == "required"
            request.tool_choice = "required" if is_forced and names else "auto"
            if len(names) == len(listed) and not others.get("tools"):
                return
            is_decisive = is_forced and not names
        case dict() if name := _chosen_name(choice):
            request.tool_choice = name
            return
        case "any":  # Mistral's word
            request.tool_choice = "required"
            return
        case _:
            is_decisive = choice not in ("auto", "none")
    others["tool_choice"] = choice
    if is_decisive:
        untranslated.needs_protocol.append(f"tool_choice {dump(choice).decode()[:100]}")


def _chosen_name(entry: object) -> str | None:
    """The name of the client's own tool that an entry of a choice names."""
    match entry:
        case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
            return name
        case {"name": str(name), **rest} if rest.get("type", "function") in ("function", "custom"):
            return flat_name(rest.get("namespace"), name)
    return None


def flat_name(namespace: object, name: str) -> str:
    """The neutral name of a tool in a namespace."""
    return f"{namespace}__{name}" if namespace else name


def arguments_of(arguments: str | Json | None, custom_input: str | None) -> str:
    """A call's arguments as JSON text. A custom tool's input becomes the one argument of a function."""
    if custom_input is not None:
        arguments = {"input": custom_input}
    return (arguments or "{}") if arguments is None or isinstance(arguments, str) else dump(arguments).decode()


def read_image(url: str, detail: object) -> Image:
    image = Image.from_url(url)
    image.detail = detail if isinstance(detail, str) and detail != "auto" else None
    return image


def read_file(data: str, name: object) -> Document:
    is_url = ":" in data[:8]  # otherwise bare base64, which OpenAI takes only for a PDF
    document = Document.from_url(data) if is_url else Document(media_type="application/pdf", data=data)
    document.name = name if isinstance(name, str) else None
    return document
