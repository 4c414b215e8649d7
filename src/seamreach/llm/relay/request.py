"""Patches a client's own request for one target: the model, usage, defaults, limits, and what the model refuses."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

import msgspec

from seamreach.core import exact_json
from seamreach.llm.dialect import Option
from seamreach.llm.fitting import fit_reasoning, is_forced
from seamreach.llm.fitting.options import fit_max_tokens, offered_lifetime
from seamreach.llm.messages import Document, Image, ToolResult
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.providers import Target
from seamreach.llm.relay.history import patch_history
from seamreach.llm.request import ChatRequest, Effort, Original

Json = dict[str, Any]

LIMIT_FIELDS = {
    "openai-chat": ("max_tokens", "max_completion_tokens"),
    "openai-responses": ("max_output_tokens",),
    "anthropic": ("max_tokens",),
    "gemini": (),  # Its limit is within `generationConfig`.
}
"""The names of the output limit, in each protocol that can be relayed."""

# A change to these fields needs no translation: they are not sent, or they are patched.
_PATCHABLE = frozenset({
    "model", "task", "session", "trace_id", "api_key", "buffered", "deadline_ms", "max_tokens", "temperature",
})  # fmt: skip
_OPTIONS: tuple[Option, ...] = tuple(option for option in get_args(Option) if option != "user")
_PATCHABLE_IF_UNSET = frozenset({"system", "reasoning", "stop", "user", "cache", *_OPTIONS})
_BILLING_LINE = "x-anthropic-billing-header:"
# A model that takes no sampling options still takes these values.
_NEUTRAL_SAMPLING: dict[str, Callable[[float], bool]] = {
    "temperature": lambda value: value == 1,
    "top_p": lambda value: value >= 0.99,
    **dict.fromkeys(("top_k", "frequency_penalty", "presence_penalty"), lambda value: value == 0),
}


def can_relay(request: ChatRequest, original: Original, target: Target) -> bool:
    """Whether patches are enough. If not, the request is translated, although its protocol stays the same."""
    if original.protocol != target.protocol.name or original.must_translate:
        return False
    if original.watched is not None and original.watched != exact_json.encode(original.request):
        return False
    return _is_patchable(request, original) and not _needs_fitting(request, target)


def _is_patchable(request: ChatRequest, original: Original) -> bool:
    read, values = original.request, msgspec.structs.astuple
    if request == read:
        return True
    for name, now, before in zip(read.__struct_fields__, values(request), values(read), strict=True):
        if now is before or name in _PATCHABLE or now == before:
            continue
        if name == "extra":
            own = (before or {}).get(original.protocol, {})
            if not own.items() <= (now or {}).get(original.protocol, {}).items():
                return False
        elif before not in (None, ()) or name not in _PATCHABLE_IF_UNSET:
            return False
    return True


def _needs_fitting(request: ChatRequest, target: Target) -> bool:
    dialect = target.known_dialect
    if dialect.think_tags or (request.tools and not dialect.tools):
        return True
    if request.output is not None and dialect.structured_output in ("json", "prompt"):
        return True
    if dialect.forced_tools == "never" and is_forced(request.tool_choice):
        return True
    if dialect.max_stop_sequences is not None and len(request.stop) > dialect.max_stop_sequences:
        return True
    if dialect.images and dialect.documents and dialect.media_urls:
        return False
    blocks = [block for message in request.messages for block in message.content]
    blocks += [part for block in blocks if isinstance(block, ToolResult) for part in block.content]
    return any(
        not (dialect.images if isinstance(block, Image) else dialect.documents)
        or not (block.data or dialect.media_urls)
        for block in blocks
        if isinstance(block, Image | Document)
    )


def patched(prepared: ProviderRequest, original: Original, target: Target) -> Json:
    """The client's body for this target. A value that needs no patch stays raw."""
    body: Json = dict(original.fields)
    if original.protocol == "gemini":
        from seamreach.llm.relay import gemini

        body = gemini.patched(prepared, original)
        _patch_options(body, prepared, original.request)
        return body
    body["model"] = prepared.model
    if original.stream and not original.stream_usage and prepared.dialect.usage_in_stream:
        body["stream_options"] = (value_of(body, "stream_options") or {}) | {"include_usage": True}
    lost_reasoning = patch_history(body, prepared, original)
    _patch_limit(body, prepared, original, target)
    if original.protocol == "anthropic":
        if target.provider.vendor != "anthropic" and "claude" not in target.model:
            _drop_billing_line(body)
        reasons = _patch_thinking(body, prepared, original, lost_reasoning=lost_reasoning)
    else:
        reasons = _patch_effort(body, prepared, original)
    if prepared.request != original.request:
        _patch_defaults(body, prepared.request, original)
        _patch_options(body, prepared, original.request)
    _patch_sampling(body, prepared, reasons=reasons)
    return body


def added_fields(extra: Json, original: Original) -> Json:
    """The part of `extra` that an alias or an interceptor has added to the client's own fields."""
    own = (original.request.extra or {}).get(original.protocol, {})
    added = {name: value for name, value in extra.items() if name not in own}
    if "tools" in own and (tools := [tool for tool in extra.get("tools") or () if tool not in own["tools"]]):
        added["tools"] = tools
    return added


def value_of(body: Json, name: str) -> Any:
    value = body.get(name)
    return exact_json.decode(value) if isinstance(value, msgspec.Raw) else value


def merged(body: Json, fields: Json, *, keep_nulls: bool = False) -> Json:
    """A copy of `body` with `fields` laid over it: maps merge, tools add up, and a null removes a field."""
    body = dict(body)
    for name, value in fields.items():
        if value is None and not keep_nulls:
            body.pop(name, None)
        elif name == "tools" and isinstance(value, list):  # These are a vendor's own, such as its web search.
            body[name] = [*(value_of(body, name) or ()), *value]
        elif isinstance(value, dict) and isinstance(under := value_of(body, name), dict):
            body[name] = merged(under, value, keep_nulls=keep_nulls)
        else:
            body[name] = value
    return body


def _drop_billing_line(body: Json) -> None:
    """Claude Code's first line is for Anthropic alone. It changes with each request, which defeats another's cache."""
    if _BILLING_LINE.encode() not in bytes(memoryview(body.get("system", b""))[:200]):
        return
    system = value_of(body, "system")
    first, *rest = [{"type": "text", "text": system}] if isinstance(system, str) else system
    if first["text"].startswith(_BILLING_LINE):
        text = first["text"].partition("\n")[2].lstrip()
        body["system"] = [first | {"text": text}, *rest] if text else rest


def _patch_limit(body: Json, prepared: ProviderRequest, original: Original, target: Target) -> None:
    fit_max_tokens(prepared)
    limit, names = prepared.request.max_tokens, LIMIT_FIELDS[original.protocol]
    given = [name for name in names if name in body and value_of(body, name) is not None]
    own = prepared.dialect.max_tokens_field if len(names) > 1 else names[0]
    if limit != original.request.max_tokens or len(given) > 1:
        body |= dict.fromkeys(given or [own], limit)
    if not given or own in given:
        return
    if "max_tokens_field" in target.known_flags:
        body[own] = body.pop(given[0])
    elif own == "max_tokens" and target.provider.vendor:
        body[own] = limit  # Some servers ignore the newer name, and would write more than was reserved.


def _patch_effort(body: Json, prepared: ProviderRequest, original: Original) -> bool:
    """Returns whether the model will reason."""
    request, notices = prepared.request, len(prepared.notices)
    if request.reasoning is None and not request.tools:
        return prepared.dialect.thinks_by_default
    reasons = fit_reasoning(prepared)
    is_default = request.reasoning != original.request.reasoning
    if is_default or len(prepared.notices) > notices:
        fields = prepared.reasoning_fields or {}
        if original.protocol == "openai-chat":
            body.pop("reasoning_effort", None)
            body |= merged(body, fields)
        else:
            _set_nested(body, "reasoning", "effort", fields.get("reasoning", {}).get("effort"))
    return reasons


def _patch_thinking(body: Json, prepared: ProviderRequest, original: Original, *, lost_reasoning: bool) -> bool:
    """Keeps the client's exact switch unless this model refuses it. Returns whether the model will think."""
    request, dialect = prepared.request, prepared.dialect
    asked = value_of(body, "thinking") or {}
    kind, budget = asked.get("type"), asked.get("budget_tokens")
    if kind == "adaptive" and not dialect.adaptive_thinking:
        prepared.note("adaptive thinking was not asked for: this model has none")
        del body["thinking"]
        _set_nested(body, "output_config", "effort", None)
        reasons = fit_reasoning(prepared)
        body |= merged(body, prepared.reasoning_fields or {})
        return reasons
    if kind == "enabled" and lost_reasoning and request.messages[-1].role == "tool":
        prepared.note("reasoning was turned off, because this turn began without it")
        del body["thinking"]
        return False
    off = dialect.reasoning_off and dialect.reasoning_off.get("thinking", {}).get("type")
    was_lowered = request.max_tokens != original.request.max_tokens
    if kind == "enabled":
        is_refused = (
            dialect.temperature == "never"
            or dialect.reasoning_on is None
            or (was_lowered and isinstance(budget, int) and budget >= (request.max_tokens or 0))
        )
        is_refused |= dialect.forced_tools == "without_reasoning" and is_forced(request.tool_choice)
    else:
        is_refused = kind in ("disabled", "between_tools") and kind != (off or (off is not None and "disabled"))
    effort = (value_of(body, "output_config") or {}).get("effort")
    if is_refused or request.reasoning != original.request.reasoning:
        if kind == "enabled" and dialect.temperature != "never":
            dialect = msgspec.structs.replace(dialect, budget_within_max_tokens=True)
        reasons = fit_reasoning(fitted := replace(prepared, dialect=dialect))
        body.pop("thinking", None)
        body |= merged(body, fitted.reasoning_fields or {})
        if is_refused:
            prepared.note(f'thinking of type "{kind}" was changed to what this model takes')
        return reasons
    if effort in get_args(Effort) and dialect.adaptive_thinking and effort not in dialect.efforts:
        fit_reasoning(fitted := replace(prepared, request=request.replace(reasoning=effort)))
        nearest = (fitted.reasoning_fields or {}).get("output_config", {}).get("effort")
        _set_nested(body, "output_config", "effort", nearest)
    return kind in ("enabled", "adaptive") or (kind is None and dialect.thinks_by_default)


def _patch_defaults(body: Json, request: ChatRequest, original: Original) -> None:
    """Writes the fields that an alias or an interceptor has set."""
    read, protocol = original.request, original.protocol
    if request.temperature != read.temperature:
        body.pop("temperature", None)
        body |= {} if request.temperature is None else {"temperature": request.temperature}
    if request.stop and not read.stop:
        body["stop_sequences" if protocol == "anthropic" else "stop"] = request.stop
    if not request.system or read.system:
        return
    if value_of(body, "previous_response_id") or (
        request.pin and "previous_message_id" in (value_of(body, "thread") or ())
    ):
        return  # The stored history already has its system prompt.
    if protocol == "anthropic":
        own = value_of(body, "system") or []
        blocks = [{"type": "text", "text": own}] if isinstance(own, str) else own
        body["system"] = [
            *(block for block in blocks if block["text"].strip()),
            {"type": "text", "text": request.system},
        ]
    else:
        # An answer repeats `instructions`, which would show the operator's prompt to the client.
        name = "messages" if protocol == "openai-chat" else "input"
        history = value_of(body, name) or []
        history = [{"role": "user", "content": history}] if isinstance(history, str) else history
        body[name] = [{"role": "system", "content": request.system}, *history]


def _patch_options(body: Json, prepared: ProviderRequest, read: ChatRequest) -> None:
    """Writes the sampling options and their like that an alias or an interceptor has set."""
    request, dialect = prepared.request, prepared.dialect
    for name in _OPTIONS:
        if (value := getattr(request, name)) is None or getattr(read, name) is not None:
            continue
        if name == "service_tier" and dialect.service_tiers is not None:
            value = dialect.service_tiers.get(value)
        if name == "parallel_tool_calls" and (value or not request.tools):
            continue
        if name == "parallel_tool_calls" and prepared.protocol == "anthropic":
            choice = value_of(body, "tool_choice") or {"type": "auto"}
            body["tool_choice"] = choice if choice["type"] == "none" else choice | {"disable_parallel_tool_use": True}
        elif (path := dialect.options.get(name)) and value is not None:
            for key in reversed(path.split(".")):
                value = {key: value}
            body |= merged(body, value)
        else:
            prepared.note(f"{name} was dropped: this model has no such setting")
    if request.cache and not read.cache:
        if dialect.cache == "markers":
            body["cache_control"] = {"type": "ephemeral", "ttl": offered_lifetime(request.cache, prepared)}
        else:
            prepared.note("cache was dropped: this model takes no cache markers")


def _patch_sampling(body: Json, prepared: ProviderRequest, *, reasons: bool) -> None:
    dialect = prepared.dialect
    if dialect.temperature == "never" or (dialect.temperature == "without_reasoning" and reasons):
        when = "" if dialect.temperature == "never" else " while it reasons"
        for name, is_neutral in _NEUTRAL_SAMPLING.items():
            if isinstance(value := value_of(body, name), int | float) and not is_neutral(value):
                del body[name]
                prepared.note(f"{name} was dropped: this model takes none{when}")
    elif dialect.max_temperature is not None and (prepared.request.temperature or 0) > dialect.max_temperature:
        body["temperature"] = dialect.max_temperature
        prepared.note(f"temperature was lowered to this model's limit of {dialect.max_temperature}")


def _set_nested(body: Json, name: str, key: str, value: object) -> None:
    """A value of None removes the key, and the object too if that leaves it empty."""
    if inner := merged(value_of(body, name) or {}, {key: value}):
        body[name] = inner
    else:
        body.pop(name, None)
