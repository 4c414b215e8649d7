"""Turns a whole completion into events and back, for a provider that answers in the other form than was asked."""

from typing import Any

from seamreach.llm.wire.relay import Json

# In a delta, these name a thing, and so are not joined as text is.
_NAMES = ("role", "id", "type", "index", "format")


def events_of(document: Json) -> list[Json]:
    if not isinstance(choices := document.get("choices"), list):
        return []
    for choice in choices:
        delta = choice["delta"] = choice.pop("message", None) or choice.get("delta") or {}
        for position, call in enumerate(delta.get("tool_calls") or ()):
            call["index"] = position
    return [document | {"object": "chat.completion.chunk"}]


def document_of(events: list[Json]) -> Json:
    document: Json = {}
    choices: dict[int, Json] = {}
    for event in events:
        for part in event.pop("choices", None) or ():
            choice = choices.setdefault(part["index"], {"message": {"content": None}, "logprobs": {}})
            _accumulate(choice["message"], part.pop("delta", None) or {})
            _accumulate(choice["logprobs"], part.pop("logprobs", None) or {})
            choice |= without_nulls({name: value for name, value in part.items() if name != "message"})
        document |= {name: value for name, value in event.items() if value}
    for choice in choices.values():
        _join(choice)
        choice["logprobs"] = choice["logprobs"] or None
        for call in choice["message"].get("tool_calls") or ():
            call.pop("index", None)
    return document | {"object": "chat.completion", "choices": [choices[index] for index in sorted(choices)]}


class _Pieces(list[str]):
    """The pieces of one text, until they are joined."""


def _accumulate(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        known = whole.get(name)
        if isinstance(value, str) and name not in _NAMES:
            whole[name] = known = known if isinstance(known, _Pieces) else _Pieces()
            known.append(value)
        elif isinstance(value, dict):
            whole[name] = known = known if isinstance(known, dict) else {}
            _accumulate(known, value)
        elif isinstance(value, list):
            whole[name] = known = known if type(known) is list else []
            for entry in value:
                _accumulate_entry(known, entry)
        elif value or name not in whole:
            whole[name] = value


def _accumulate_entry(entries: list[Any], entry: object) -> None:
    """An entry with an index continues the one that has the same index and type."""
    if not isinstance(entry, dict) or "index" not in entry:
        entries.append(entry)
        return
    same = (known for known in reversed(entries) if isinstance(known, dict) and known.get("index") == entry["index"])
    known = next(same, None)
    if known is None or entry.get("type") not in (None, known.get("type")):
        entries.append(known := {})
    _accumulate(known, entry)


def _join(node: Json | list[Any]) -> None:
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, _Pieces):
            node[key] = "".join(value)  # type: ignore[index]
        elif isinstance(value, dict | list):
            _join(value)


def without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
