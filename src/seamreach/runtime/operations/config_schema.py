"""A JSON Schema of the config, for editors. It is made from the types that read the config."""

from contextlib import suppress
from typing import Any

import msgspec

from seamreach.core.errors import SeamreachError
from seamreach.governance.access.settings import AccessSettings
from seamreach.llm.dialect import Dialect
from seamreach.llm.presets import PRESETS
from seamreach.llm.settings import SeamSettings
from seamreach.reach.catalog import BUILT_IN, connector_type
from seamreach.reach.settings import ReachSettings
from seamreach.runtime.settings import RuntimeSettings

Json = dict[str, Any]


def config_schema() -> Json:
    connectors = {}
    for name in BUILT_IN:
        with suppress(SeamreachError):  # its extra is not installed
            connectors[name] = connector_type(name, ()).Settings
    parts = [SeamSettings, ReachSettings, AccessSettings, RuntimeSettings]
    references, types = msgspec.json.schema_components([Dialect, *parts, *connectors.values()])
    sections = {name: s for part in parts for name, s in types.pop(part.__name__)["properties"].items()}
    sections["connectors"]["additionalProperties"] = {
        "type": "object",
        "properties": {"type": {"type": "string", "examples": list(BUILT_IN)}},
        "allOf": [
            {"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": reference}
            for name, reference in zip(connectors, references[1 + len(parts) :], strict=True)
        ],
    }
    provider = types["ProviderSettings"]["properties"]
    provider["dialect"], provider["models"]["additionalProperties"] = references[0], references[0]
    provider["vendor"] = {"enum": list(PRESETS)}
    root = {"type": "object", "properties": sections, "$defs": types}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "seamreach config", **_as_read(root)}


def _as_read(node: Json) -> Json:
    """Adds what the reader also does: it refuses unknown keys, takes one item for a list, and nothing for a default."""
    node = dict(node)
    for key in node.keys() & {"properties", "$defs"}:
        node[key] = {name: _as_read(child) for name, child in node[key].items()}
    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = _as_read(node[key]) if isinstance(node[key], dict) else node[key]
    if "anyOf" in node:
        node["anyOf"] = list(map(_as_read, node["anyOf"]))
    if "properties" in node and "allOf" not in node:
        node["additionalProperties"] = False
    if isinstance(kind := node.get("type"), str) and kind != "null":
        node["type"] = [kind, "null"]
    return {"anyOf": [node, node["items"]]} if kind == "array" and isinstance(node.get("items"), dict) else node
