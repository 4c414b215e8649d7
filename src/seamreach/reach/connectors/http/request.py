"""Builds an action's URL and body. A parameter fills its own place, and can reach no host, header or other segment."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import msgspec
from yarl import URL

from seamreach.errors import ConfigError, KeyPath, suggest
from seamreach.reach.connectors.http.settings import HttpActionSettings
from seamreach.reach.connectors.http.templates import PLACEHOLDER, as_text, fill, placeholders

_is_plain = re.compile(r"[A-Za-z0-9_-]+").fullmatch


class RequestPlan:
    def __init__(self, base: URL, settings: HttpActionSettings, path: KeyPath) -> None:
        self.method = settings.method.upper()
        self._rest_in_query = self.method in ("GET", "HEAD")
        self.effect = settings.effect or ("read" if self._rest_in_query else "write")
        self._settings = settings
        route, _, query = settings.path.partition("?")
        pieces = PLACEHOLDER.split(route if route.startswith("/") or not route else f"/{route}")
        self._start = str(base.with_query(None)).rstrip("/")
        self._literals = [quote(literal, safe="/%:@!$&'()*+,;=") for literal in pieces[::2]]
        self._in_path = pieces[1::2]
        self._query = [*base.query.items(), *parse_qsl(query, keep_blank_values=True)]
        templated = [*placeholders([value for _, value in self._query]), *placeholders(settings.body)]
        self._required = dict.fromkeys([*self._in_path, *(name for name, whole in templated if not whole)])
        self._placed = dict.fromkeys([*self._in_path, *(name for name, _ in templated)])
        self._fixed = {key for key, _ in self._query if key not in self._placed} if self._rest_in_query else set()
        self._path_is_all = self._rest_in_query and not self._query
        self.schema = self._schema((*path, "params"))

    def check(self, params: Mapping[str, Any]) -> None:
        """Raises `ValueError` for parameters that `build` cannot place safely."""
        for name in self._required:
            if params.get(name) is None:
                raise ValueError(f'"{name}" is required')
        for name in self._in_path:
            if not (isinstance(value := params[name], str) and _is_plain(value)):
                self._check_segment(name, value)
        for name in self._fixed:
            if name in params:
                raise ValueError(f'"{name}" is set by the gateway, so leave it out')

    def build(self, params: Mapping[str, Any]) -> tuple[URL, bytes | None]:
        url = self._start + self._literals[0]
        for position, name in enumerate(self._in_path, 1):
            text = as_text(params[name])
            url += (text if _is_plain(text) else quote(text, safe="")) + self._literals[position]
        if self._path_is_all and len(params) == len(self._placed):
            return URL(url, encoded=True), None
        rest = {name: value for name, value in params.items() if name not in self._placed}
        query = [(key, fill(value, params)) for key, value in self._query]
        body = None
        if self._rest_in_query:
            query += rest.items()
        elif self._settings.body is not None:
            body = msgspec.json.encode(fill(self._settings.body, params))
        elif rest or self.method != "DELETE":
            body = msgspec.json.encode(rest)
        if query and (pairs := list(_pairs(query))):
            url += f"?{urlencode(pairs, quote_via=quote)}"
        return URL(url, encoded=True), body

    def _check_segment(self, name: str, value: Any) -> None:
        if isinstance(value, dict | list):
            raise ValueError(f"{name} goes into a URL's path, so it must be text or a number")
        # Many servers decode %2F before they route, so encoding a slash does not keep it in its segment.
        parts = as_text(value).replace("\\", "/").split("/")
        if len(parts) > 1 and not self._settings.encode_slashes:
            raise ValueError(f"{name} is one segment of a URL's path, so it cannot hold a slash")
        if "" in parts or "." in parts or ".." in parts:
            raise ValueError(f'{name} is one segment of a URL\'s path, so it cannot be empty, "." or ".."')

    def _schema(self, path: KeyPath) -> dict[str, Any]:
        schema, has_template = self._settings.params, self._settings.body is not None
        if schema is None:
            properties = {
                name: {"type": ["string", "number"]} if name in self._in_path else {} for name in self._placed
            }
            return {
                "properties": properties,
                "required": list(self._required),
                "additionalProperties": not has_template,
            }
        listed, required = schema.get("properties"), schema.get("required", [])
        if not isinstance(listed, dict) or not isinstance(required, list):
            return schema
        for name in self._placed:
            if name not in listed:
                raise ConfigError(f"{{{name}}} is used, but is not among the properties. {suggest(name, listed)}", path)
        for name in listed:
            if has_template and name not in self._placed:
                raise ConfigError(f'"{name}" would never be sent. Put "{{{name}}}" in the body or the path.', path)
        missing = [name for name in self._required if name not in required]
        return {**schema, "required": [*required, *missing]} if missing else schema


def _pairs(query: list[tuple[str, Any]]) -> Iterator[tuple[str, str]]:
    for key, value in query:
        for member in value if isinstance(value, list) else [value]:
            if member is not None:
                yield key, as_text(member)
