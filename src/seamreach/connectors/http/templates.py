"""Fills the `{name}` placeholders of a text or a JSON body. A value is never read as a template itself."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from seamreach.core import exact_json

PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


def as_text(value: object) -> str:
    return value if isinstance(value, str) else exact_json.encode(value).decode()


def placeholders(template: object) -> Iterator[tuple[str, bool]]:
    """Each name in a template, and whether it is a whole value, which can be left out."""
    if isinstance(template, str):
        whole = PLACEHOLDER.fullmatch(template) is not None
        yield from ((name, whole) for name in PLACEHOLDER.findall(template))
    elif isinstance(template, dict | list):
        for member in template.values() if isinstance(template, dict) else template:
            yield from placeholders(member)


def destinations(template: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each name in a template, with the dotted path of the field that it fills. Lists add no step to a path."""
    if isinstance(template, str):
        yield from ((name, path) for name in PLACEHOLDER.findall(template))
    elif isinstance(template, list):
        for member in template:
            yield from destinations(member, path)
    elif isinstance(template, dict):
        for key, member in template.items():
            yield from destinations(member, f"{path}.{key}" if path else key)


def fill(template: Any, params: Mapping[str, Any]) -> Any:
    """The template with its values. A whole `"{name}"` keeps its JSON type, and is left out if that parameter is."""
    if isinstance(template, str):
        if whole := PLACEHOLDER.fullmatch(template):
            return params.get(whole[1])
        return PLACEHOLDER.sub(lambda match: as_text(params[match[1]]), template)
    if isinstance(template, dict):
        return {key: fill(member, params) for key, member in template.items() if not is_absent(member, params)}
    if isinstance(template, list):
        return [fill(member, params) for member in template if not is_absent(member, params)]
    return template


def is_absent(template: object, params: Mapping[str, Any]) -> bool:
    whole = PLACEHOLDER.fullmatch(template) if isinstance(template, str) else None
    return whole is not None and whole[1] not in params


def with_field(body: Any, path: str, value: Any) -> dict[str, Any]:
    """A copy of a JSON body with `value` at a path such as `variables.after`."""
    if not isinstance(body, dict | None):
        raise ValueError(f'the field of the body that holds "{path}" must be an object')
    key, _, rest = path.partition(".")
    fields = body or {}
    return {**fields, key: with_field(fields.get(key), rest, value) if rest else value}
