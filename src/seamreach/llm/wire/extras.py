"""Finds the fields of a client's JSON that its type has no place for, so that none is lost in silence."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any, Generic, TypeVar, cast, get_args

import msgspec

from seamreach.llm.fitting.history import joined_system
from seamreach.llm.messages import Lifetime, Text
from seamreach.llm.request import ChatRequest, Json, Untranslated, json_tokens

T = TypeVar("T", bound=msgspec.Struct)

MAX_LEARNED_FIELDS = 64
MARKERS = ("cache_control", "prompt_cache_breakpoint")
_LIFETIMES: tuple[Lifetime, ...] = get_args(Lifetime)
_BILLING_LINE = "x-anthropic-billing-header:"
_ABSENT = msgspec.Raw()
_is_field_name = re.compile(r"\w{1,64}", re.ASCII).fullmatch
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw])


def other_fields(raw: bytes | msgspec.Raw, known: Collection[str]) -> dict[str, Any]:
    return {key: msgspec.json.decode(value) for key, value in _top_level.decode(raw).items() if key not in known}


def only_fields(raw: bytes | msgspec.Raw, known: Collection[str]) -> bytes:
    return msgspec.json.encode({key: value for key, value in _top_level.decode(raw).items() if key in known})


def read_lifetime(marker: object, path: str, untranslated: Untranslated) -> Lifetime | None:
    """The lifetime that a cache marker of any protocol asks for."""
    if not isinstance(marker, dict):
        untranslated.drop("", {path: marker})
        return None
    if len(marker) == 1 and "type" in marker:
        return "5m"
    lifetime = next((known for known in _LIFETIMES if known == marker.get("ttl")), None)
    untranslated.drop(path, marker, ("type", "mode", "ttl") if lifetime else ("type", "mode"))
    return lifetime or "5m"


def read_marker(fields: Json, untranslated: Untranslated) -> Lifetime | None:
    """The lifetime of the marker among the `fields` of a block or a tool, if they hold one."""
    name = "cache_control" if "cache_control" in fields else "prompt_cache_breakpoint"
    return read_lifetime(fields[name], name, untranslated) if name in fields else None


def read_system(request: ChatRequest, blocks: list[Text]) -> None:
    """Sets the system prompt. Claude Code's billing line changes with each request, so it would defeat any cache."""
    if blocks and blocks[0].text.startswith(_BILLING_LINE):
        blocks[0].text = blocks[0].text.partition("\n")[2].lstrip()
    request.system, markers = joined_system(blocks)
    request.system_markers = markers or None


def keep_the_rest(request: ChatRequest, others: Json, untranslated: Untranslated, decisive: Collection[str]) -> None:
    """Puts the body's other fields in `extra`, for a provider of the client's protocol.

    A provider of another protocol is not asked if one of them is `decisive`, and otherwise goes without them.
    """
    if others := {name: value for name, value in others.items() if value not in (None, [], {})}:
        request.extra = {untranslated.protocol: others}
        untranslated.needs_protocol += [name for name in others if name in decisive and _restricts(name, others[name])]
        untranslated.tokens += json_tokens(others)
    if untranslated != Untranslated(untranslated.protocol):
        request.untranslated = untranslated


def _restricts(name: str, value: object) -> bool:
    return bool(value) and (name, value) != ("inference_geo", "global")


class Reader(Generic[T]):
    """Gives a typed body and its other fields, without reading a long history twice.

    msgspec can only skip or refuse an unknown field, so the type is widened by each name that clients send.
    """

    def __init__(self, decoder: msgspec.json.Decoder[T]) -> None:
        self._lenient = decoder
        self._widen([])

    def read(self, body: bytes) -> tuple[T, dict[str, Any]]:
        strict, learned = self._widened  # as one, since a server in another thread may widen it meanwhile
        try:
            typed = strict.decode(body)
        except msgspec.ValidationError:
            typed = self._lenient.decode(body)
            others = other_fields(body, typed.__struct_encode_fields__)
            names = {*learned.values(), *others}
            if len(names) <= MAX_LEARNED_FIELDS and all(map(_is_field_name, others)):
                self._widen(names)
            return typed, others
        sent = [(name, raw) for field, name in learned.items() if (raw := getattr(typed, field))]
        return typed, {name: msgspec.json.decode(raw) for name, raw in sent}

    def _widen(self, names: Iterable[str]) -> None:
        learned = {f"other_{number}": name for number, name in enumerate(sorted(names))}
        fields = [(field, msgspec.Raw, msgspec.field(default=_ABSENT, name=name)) for field, name in learned.items()]
        base = cast(type, self._lenient.type)
        widened = msgspec.defstruct("Body", fields, bases=(base,), forbid_unknown_fields=True)
        self._widened: tuple[msgspec.json.Decoder[T], dict[str, str]] = msgspec.json.Decoder(widened), learned


@cache
def reader_for(decoder: msgspec.json.Decoder[T]) -> Reader[T]:
    return Reader(decoder)
