"""Finds the vendor's fields in a chat request that concern governance: other models, other limits and stored ids."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import msgspec

from seamreach.llm.chunks import Failure
from seamreach.llm.messages import Opaque, Text, ToolResult
from seamreach.llm.relay.request import LIMIT_FIELDS
from seamreach.llm.request import ChatRequest, Original

MAX_OTHER_MODELS = 32
ANY_MODEL = "*"
"""Stands for a model that the provider chooses, which only a grant for all of its models covers."""

# Names are compared without case or underscores, since Google and servers written in Go take other spellings.
_MODELS = frozenset({"model", "models", "fallbacks", "preset"})
_LIMITS = frozenset({
    "n", "bestof", "candidatecount", "maxtokens", "maxcompletiontokens", "maxoutputtokens", "maxnewtokens", "npredict",
    "numpredict", "ncmpl",
})  # fmt: skip
_SETTINGS = frozenset({"generationconfig", "inferenceconfig"})
_STORED = frozenset({
    "fileid", "fileids", "container", "containerid", "previousresponseid", "previousmessageid", "comparisonresponseid",
    "conversation", "conversationid", "videoid", "background", "cachedcontent",
})  # fmt: skip
_READ_FIELDS = frozenset({"stream", "streamoptions", "messages", "input", "tools", "thread"})
_GOVERNED = _MODELS | _LIMITS | _SETTINGS | _STORED
_HISTORY = ("messages", "input")
_PLAIN = frozenset({"model", "stream", "stream_options", "system", "instructions", "temperature"})
# These hold the caller's own data, or what a provider has reported. No name in them means anything to a provider.
_DATA = frozenset({
    "metadata", "client_metadata", "function", "input_schema", "output_schema", "input_examples", "schema",
    "json_schema", "guided_json", "annotations", "citations", "results", "arguments", "headers", "moderation",
    "functions", "variables", "labels",
})  # fmt: skip
_REPORTS = ("code_execution_tool_result", "fallback", "mcp_list_tools")
# A long field is parsed only if it holds one of these, or an escape that may spell one.
_HISTORY_HINTS = (b'file_id', b'container"', b'container_id', b'item_reference', b'video_id', b'"tools"')  # fmt: skip
_TOOL_HINTS = (*_HISTORY_HINTS, b'model"', b'models"')
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
_NOT_STORED = "ids of things that a provider stores cannot be used through this gateway"


class GovernedFields:
    """What governance must know of a request's own fields: a client's whole body, or a program's `extra`."""

    __slots__ = ("error", "largest_limit", "models", "refusal")

    def __init__(self, request: ChatRequest) -> None:
        self.models: list[str] = []
        """The other models that the provider would run, by its own names for them."""
        self.largest_limit = 0
        """The largest output limit that is given to one of those models, or under a second name."""
        self.refusal: Failure | None = None
        self.error: dict[str, Any] | None = None
        """The fields by which the vendor's SDK knows the refusal."""
        try:
            if request.original and request.original.protocol == "gemini":
                self._read_gemini(request.original)
            elif request.original:
                self._read_body(request.original)
            elif request.extra:
                self._read_extra(request.extra)
        except RecursionError:
            self._refuse(Failure("invalid_request", "a field of the request is nested too deeply. Flatten it."))
        self.models = list(dict.fromkeys(self.models))
        if len(self.models) > MAX_OTHER_MODELS:
            self.models = []
            self._refuse(Failure("invalid_request", f"the request names over {MAX_OTHER_MODELS} models. Name fewer."))

    def _read_body(self, original: Original) -> None:
        own_limits = LIMIT_FIELDS[original.protocol]
        for name, raw in original.fields.items():
            if name in _PLAIN or (name == "n" and original.protocol == "openai-chat"):
                continue
            if name == "messages" and _is_fully_read(original.request):
                continue
            text = bytes(raw)
            if name in own_limits:
                self.largest_limit = max(self.largest_limit, int(text) if text.isdigit() else 0)
            elif name in _HISTORY:
                if _may_hold(text, _HISTORY_HINTS) or (name == "input" and _has_bare_id(text)):
                    self._read_history(self._parsed(text), name)
            elif name != "tools" or _may_hold(text.lower(), _TOOL_HINTS):
                if not (name.isascii() and name.islower()) and _bare(name) in _GOVERNED | _READ_FIELDS:
                    self._deny(name)
                self._read_field(name, self._parsed(text), ())

    def _read_gemini(self, original: Original) -> None:
        """The reader has put every field that it does not govern itself in `extra`, in one spelling."""
        self._read_extra(original.request.extra or {})
        if _may_hold(original.body, (b"fileUri", b"file_uri")):
            self._read_files(self._parsed(original.body))

    def _read_files(self, node: object) -> None:
        """Finds the files that were uploaded to Gemini. Any other URL names something that it only fetches."""
        for name, value in (
            node.items() if isinstance(node, dict) else enumerate(node if isinstance(node, list) else ())
        ):
            if _bare(name) == "fileuri" and isinstance(value, str):
                if (
                    not value.startswith(("http://", "https://", "gs://"))
                    or "generativelanguage" in unquote(value).lower()
                ):
                    self._check_stored("fileUri", value, ("fileData",))
            elif name not in ("args", "response", "tools"):
                self._read_files(value)

    def _read_extra(self, extra: Mapping[str, object]) -> None:
        """Its first level may hold fields, or the names of those whom the fields are for."""
        for name, value in extra.items():
            is_scope = _bare(name) not in _GOVERNED and name not in (*_DATA, "reasoning", "thread")
            for key, field in value.items() if is_scope and isinstance(value, dict) else [(name, value)]:
                if key in _HISTORY:
                    self._read_history(field, key)
                else:
                    self._read_field(key, field, ())

    def _read_field(self, name: str, value: object, path: tuple[str, ...]) -> None:
        bare, in_model = _bare(name), bool(path) and _bare(path[0]) in (*_MODELS, "tools")
        if bare in _LIMITS and in_model:
            self.largest_limit = max(self.largest_limit, value if type(value) is int and "tokens" in bare else 0)
        elif (
            (bare in _LIMITS and path not in (("reasoning",), ("thinking",)))
            or (bare == "model" and not path)
            or (bare in _SETTINGS and not isinstance(value, dict))
        ):  # A thinking budget lies within the output limit.
            self._deny(name)
        elif (bare in _MODELS or bare.endswith(("model", "models"))) and value:
            named = [entry for entry in (value if isinstance(value, list) else [value]) if isinstance(entry, str)]
            is_chosen_there = bare == "preset" or (bare == "fallbacks" and isinstance(value, str))
            self.models += [ANY_MODEL] if is_chosen_there else named
        elif bare in ("routingconfig", "modelselectionconfig") and value:
            self.models.append(ANY_MODEL)
        elif bare in _STORED and (bare != "background" or not path):
            self._check_stored(name, value, path)
        if name not in _DATA:
            self._read_inside(value, (*path, name))

    def _read_inside(self, node: object, path: tuple[str, ...]) -> None:
        if isinstance(node, list):
            for entry in node:
                self._read_inside(entry, path)
        elif isinstance(node, dict):
            is_function = node.get("type") == "function" and path[-1] == "tools"
            for name, value in node.items():
                if not (is_function and name == "parameters"):
                    self._read_field(name, value, path)

    def _read_history(self, node: object, parent: str) -> None:
        if isinstance(node, list):
            for entry in node:
                self._read_history(entry, parent)
        if not isinstance(node, dict) or str(kind := node.get("type")).endswith(_REPORTS):
            return
        if kind == "item_reference" or (parent == "input" and not kind and "id" in node and not node.get("role")):
            self._check_stored("item_reference", "id", (parent,))
        for name, value in node.items():
            if name == "tools":
                self._read_inside(value, ("tools",))
            elif _bare(name) in _STORED and name != "background":
                self._check_stored(name, value, (parent,))
            elif name not in _DATA and name != "input":
                self._read_history(value, name)

    def _check_stored(self, name: str, value: object, path: tuple[str, ...]) -> None:
        """Until ids are tied to callers, all are refused, since all callers share the provider's account."""
        if not (value.get("id") if isinstance(value, dict) else value):
            return
        message = (
            f"{'.'.join((*path, name))[:200]}: {_NOT_STORED}. Send the content itself, and the whole conversation."
        )
        if path == ("thread",):  # Anthropic's SDK then sends its whole history again.
            self._refuse(Failure("not_found", message), {"details": {"error_code": "thread_not_found"}})
        elif name == "previous_response_id":
            self._refuse(Failure("invalid_request", message), {"code": "previous_response_not_found", "param": name})
        else:
            self._refuse(Failure("invalid_request", message))

    def _parsed(self, text: bytes) -> object:
        return json.loads(text, object_pairs_hook=self._unique, parse_float=str)

    def _unique(self, pairs: list[tuple[str, object]]) -> dict[str, object]:
        """Parsers differ in which value of a repeated name they take, so the provider might read another than we do."""
        if len(fields := dict(pairs)) < len(pairs):
            self._refuse(Failure("invalid_request", "an object in the request repeats a name. Give each name once."))
        return fields

    def _deny(self, name: str) -> None:
        self._refuse(Failure("denied", f'the extra field "{name[:100]}" is not allowed. Use `model` and `max_tokens`.'))

    def _refuse(self, failure: Failure, error: dict[str, Any] | None = None) -> None:
        if self.refusal is None:
            self.refusal, self.error = failure, error


def _bare(name: object) -> str:
    return str(name).replace("_", "").replace("-", "").casefold()


class _Item(msgspec.Struct, gc=False):
    """The fields that tell what a Responses item is."""

    type: object = None
    role: object = None


def _has_bare_id(items: bytes) -> bool:
    """An item with neither a type nor a role is a reference to a stored one."""
    return items[:1] == b"[" and not all(item.type or item.role for item in _read_items(items))


_read_items = msgspec.json.Decoder(list[_Item]).decode


def _is_fully_read(request: ChatRequest) -> bool:
    """Whether the history holds only what the reader knows, and so no id. Searching a long one would take time."""
    if (rest := request.untranslated) and (rest.dropped or rest.refused or rest.needs_protocol):
        return False
    blocks = [block for message in request.messages for block in message.content if type(block) is not Text]
    blocks += [part for block in blocks if isinstance(block, ToolResult) for part in block.content]
    return Opaque not in map(type, blocks)


def _may_hold(text: bytes, hints: tuple[bytes, ...]) -> bool:
    return any(hint in text for hint in hints) or (92 in text and _ESCAPED_LETTER.search(text) is not None)
