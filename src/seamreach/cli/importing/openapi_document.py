"""Reads an OpenAPI document, and follows the references inside it. Nothing is fetched."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from seamreach.core import exact_json
from seamreach.core.config.yaml_file import read_yaml
from seamreach.core.errors import ConfigError, SeamreachError

Json = dict[str, Any]


class UnusableError(Exception):
    """Why a part of the document cannot be imported."""


class Document:
    def __init__(self, file: Path) -> None:
        self.root = as_map(_read(file))
        if "swagger" in self.root:
            raise SeamreachError(
                f"{file} is Swagger 2.0, and only OpenAPI 3.0 and 3.1 can be imported. "
                f"Convert it first, for example with: npx swagger2openapi {file} -o openapi.json"
            )
        self.version = str(self.root.get("openapi", "")).strip()
        if not re.match(r"3(\.|$)", self.version):
            raise SeamreachError(f'{file} is not an OpenAPI 3.0 or 3.1 document: it has no "openapi: 3.x" at its top.')

    def at(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise UnusableError(f"it refers to {reference}, outside the document's own paths. Bundle that into it")
        node: Any = self.root
        for token in unquote(reference[2:]).split("/"):
            key = token.replace("~1", "/").replace("~0", "~")
            try:
                node = node[int(key) if isinstance(node, list) else key]
            except (LookupError, TypeError, ValueError):
                raise UnusableError(f"it refers to {reference}, which is not in the document") from None
        return node

    def resolved(self, node: Any) -> Json:
        """The map at the end of a chain of references, with the keys that stood beside them."""
        found, seen = as_map(node), set()
        while isinstance(reference := found.get("$ref"), str):
            if reference in seen:
                raise UnusableError(f"{reference} refers only to itself")
            seen.add(reference)
            found = as_map(self.at(reference)) | {key: value for key, value in found.items() if key != "$ref"}
        return found


def as_map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def free_name(name: str, taken: Any) -> str:
    candidate, number = name, 1
    while candidate in taken:
        candidate = f"{name}_{(number := number + 1)}"
    return candidate


def _read(file: Path) -> Any:
    try:
        return exact_json.decode(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SeamreachError(f"{file} cannot be read: {error.strerror}. Give a file that is on this machine.") from None
    except (ValueError, RecursionError) as as_json:
        try:
            return read_yaml(file)[0]
        except ConfigError as as_yaml:
            if file.suffix.lower() != ".json" or "not valid YAML" not in str(as_yaml):
                raise
            raise SeamreachError(f"{file}: {as_json}. Correct it there, and remove any comments.") from None
