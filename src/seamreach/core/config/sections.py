"""Turns config data into typed sections, with errors that point at the one key that is wrong."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec

from seamreach.core.errors import ConfigError, KeyPath, suggest
from seamreach.core.exact_json import ExactFloat

T = TypeVar("T")

_WORDS = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false", "array": "a list",
          "object": "a map", "null": "nothing"}  # fmt: skip
_FIXES = {
    "Expected text.*(number|false)": "Put the value in quotes.",
    "Expected a (whole )?number.*, got text": "Write only the number, with no quotes, unit or commas.",
    "Expected true or false.*, got text": "Write one of those two words, with no quotes.",
}


class Section(msgspec.Struct, frozen=True, kw_only=True):
    """A typed part of the config. `__post_init__` may raise `ConfigError`, with a path from this section down.

    msgspec does not inherit `kw_only`, so a section with a required key after an optional one must repeat it.
    """


def parse(data: Any, kind: type[T], path: KeyPath = ()) -> T:
    """Builds a `kind` from the `data` found at `path`.

    An empty value (`key:`) means the default, and one item may stand for a list of one.
    """
    return cast(T, _parse(data, kind, path))


def parse_parts(data: Mapping[str, Any], *sections: type[Section]) -> list[Any]:
    """Builds several sections from one map, each from the keys that it has."""
    _refuse_unknown_keys(data, [key for section in sections for key in _fields(section)], ())
    return [parse({key: data[key] for key in _fields(section) if key in data}, section) for section in sections]


def _parse(data: Any, kind: Any, path: KeyPath) -> Any:
    if kind is Any:
        return data
    shape = _choose(data, kind)
    origin, arguments = get_origin(shape), get_args(shape)
    if _is_section(shape) and isinstance(data, Mapping | None):
        return _parse_section(data or {}, shape, path)
    if origin is dict and isinstance(data, Mapping | None):
        return {str(key): _parse(value, arguments[1], (*path, key)) for key, value in (data or {}).items()}
    if origin is list:
        items = data if isinstance(data, list | tuple) else [] if data is None else [data]
        return [_parse(item, arguments[0], (*path, position)) for position, item in enumerate(items)]
    if origin is Literal and isinstance(data, str) and data not in arguments:
        raise ConfigError(f'"{data}" is not a valid choice. {suggest(data, map(str, arguments))}', path)
    try:
        if isinstance(data, ExactFloat):  # a bound on a parameter keeps its digits, and a price or a share needs none
            rounded = msgspec.convert(float(data), shape)
            return data if int in get_args(shape) else rounded
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise ConfigError(_in_plain_words(str(error)), path) from None


def _parse_section(data: Mapping[str, Any], section: type[Section], path: KeyPath) -> Section:
    fields = _fields(section)
    _refuse_unknown_keys(data, fields, path)
    values = {}
    for key, field in fields.items():
        if data.get(key) is not None:
            values[field.name] = _parse(data[key], field.type, (*path, key))
        elif field.required:
            raise ConfigError(f'"{key}" is missing. Add it here.', path)
    try:
        return section(**values)
    except ConfigError as error:
        raise ConfigError(error.problem, (*path, *error.path)) from None


def _refuse_unknown_keys(data: Mapping[str, Any], known: Collection[str], path: KeyPath) -> None:
    for key in data:
        if key not in known:
            raise ConfigError(f'unknown key "{key}". {suggest(str(key), known)}', (*path, key))


def _choose(data: Any, kind: Any) -> Any:
    """Of a union, the member that has the shape of `data`. Unions of plain values are left to msgspec."""
    if get_origin(kind) not in (Union, UnionType) or data is None:
        return kind
    members = [member for member in get_args(kind) if member is not NoneType]
    maps = [member for member in members if _is_section(member) or get_origin(member) is dict]
    lists = [member for member in members if get_origin(member) is list]
    if len(members) == 1:
        return members[0]
    if isinstance(data, Mapping) and maps:
        return maps[0]
    if lists and (isinstance(data, list | tuple) or len(maps) + len(lists) == len(members)):
        return lists[0]
    return kind


def _is_section(kind: Any) -> bool:
    return get_origin(kind) not in (Annotated, list, dict) and isinstance(kind, type) and issubclass(kind, Section)


@cache
def _fields(section: type[Section]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(section)}


def _in_plain_words(message: str) -> str:
    pieces = message.split("`")
    pieces[1::2] = [" or ".join(_WORDS.get(name, name) for name in names.split(" | ")) for names in pieces[1::2]]
    text = "".join(pieces)
    fix = next((fix for mistake, fix in _FIXES.items() if re.fullmatch(mistake, text)), "")
    return f"{text[0].lower()}{text[1:]}. {fix}".strip()
