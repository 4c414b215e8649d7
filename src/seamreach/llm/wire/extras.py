"""Finds the fields of a JSON object that its type has no place for, so that they can be passed on."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any, Generic, TypeVar, cast

import msgspec

T = TypeVar("T", bound=msgspec.Struct)

MAX_LEARNED_FIELDS = 64
_ABSENT = msgspec.Raw()
_is_field_name = re.compile(r"\w{1,64}", re.ASCII).fullmatch
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw])


def other_fields(raw: bytes | msgspec.Raw, known: Collection[str]) -> dict[str, Any]:
    return {key: msgspec.json.decode(value) for key, value in _top_level.decode(raw).items() if key not in known}


def only_fields(raw: bytes | msgspec.Raw, known: Collection[str]) -> bytes:
    return msgspec.json.encode({key: value for key, value in _top_level.decode(raw).items() if key in known})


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
