"""What a gateway's client wrote that has no neutral form, inside its messages and tools or in its headers.

It is noted by what it belongs to, and put back into the encoded body for a provider of the client's own protocol.
"""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from seamreach.llm.messages import Text

if TYPE_CHECKING:
    from seamreach.llm.draft import Draft

Json = dict[str, Any]
_Node = tuple[str, str | None, Json]
"""The two halves of an anchor, and the part of a body that it names."""

MARKER = "cache_control"
_WHOLE = "type"
"""An addition with this field is a whole block, and replaces its stand-in."""
_UNSET: tuple[object, ...] = (None, False, "", [], {}, "auto")
_BILLING_LINE = "x-anthropic-billing-header:"


class Native(msgspec.Struct, omit_defaults=True):
    protocol: str
    additions: dict[str, list[Json]] = {}
    """By anchor: `text:…`, `media:…`, `message:…`, `tool:NAME`, `call:ID` or `result:ID`."""
    system: list[Json] = []
    """The system prompt's blocks, if they carry more than text."""
    billing: str | None = None
    thinking: Json | None = None
    """The client's exact switch, which says more than an effort does."""
    effort: str | None = None
    headers: dict[str, str] = {}
    has_markers: bool = False
    needs_own_protocol: str | None = None
    """A kind of content that must not be left out."""

    def if_needed(self) -> "Native | None":
        return self if self.additions or self.system or self.billing or self.thinking or self.has_markers else None

    def add(self, kind: str, anchor: str, fields: Mapping[str, Any], known: Collection[str] = ()) -> None:
        if rest := _rest(fields, known):
            self.additions.setdefault(f"{kind}:{anchor}", []).append(rest)
            self.has_markers |= MARKER in rest

    def stand_in(self, block: Json) -> Text:
        """For a block of an unknown kind. A model of another protocol learns that it is missing something."""
        text = f"[A block of type {str(block[_WHOLE])[:60]} was left out here.]"
        if block[_WHOLE] == "tool_reference":  # a tool search's result, whose tool is among the request's
            text = f"[The tool {str(block.get('tool_name'))[:200]} can now be called.]"
        self.additions.setdefault(f"text:{text}", []).append(block)
        self.has_markers |= MARKER in block
        return Text(text)

    def read_system(self, blocks: list[Json]) -> str:
        """The neutral prompt. Claude Code's billing line changes with each request, so it would defeat any cache."""
        if blocks and blocks[0]["text"].startswith(_BILLING_LINE):
            self.billing, _, rest = blocks[0]["text"].partition("\n")
            blocks = [blocks[0] | {"text": rest.lstrip()}, *blocks[1:]]
        blocks = [{"type": "text", "text": b["text"], **_rest(b, ("text",))} for b in blocks if b["text"].strip()]
        if any(len(block) > 2 for block in blocks):
            self.system = blocks
            self.has_markers |= any(MARKER in block for block in blocks)
        return _joined(blocks)

    def put_back(self, body: Json, protocol: str, *, vendor: str | None, draft: "Draft") -> None:
        """Changes `body`, which an encoder has just made. Cache markers also suit any Messages provider."""
        same = protocol == self.protocol
        if self.needs_own_protocol and not same:
            raise draft.refusal(f"{self.needs_own_protocol[:60]} content goes only to a provider of {self.protocol}.")
        left = {anchor: list(added) for anchor, added in self.additions.items()}
        dropped = [_rest(block, ("text",)) for block in self.system]
        if same or protocol == "anthropic":
            nodes = _nodes(body) if left or self.has_markers else []
            if self.has_markers:  # ours would take up the client's four, and break the order of its lifetimes
                for node in (body, *body.get("system", ()), *[node for _, _, node in nodes]):
                    node.pop(MARKER, None)
            dropped = [] if same else [_rest(fields, (MARKER,)) for fields in dropped]
            if self.system:
                self._put_system(body, same=same)
            # From the end, since that is where a repeated text most likely has its marker.
            for kind, name, node in reversed(nodes):
                if not left:
                    break
                if waiting := left.get(anchor := f"{kind}:{name}"):
                    fields = waiting.pop()
                    if not waiting:
                        del left[anchor]
                    _attach(node, anchor, fields if same else _only_marker(fields), has_items="input" in body)
                    dropped += [] if same else [{name: value for name, value in fields.items() if name != MARKER}]
        if same and self.thinking:
            self._put_thinking(body, self.thinking, draft)
        if same and self.billing and vendor == "anthropic":
            body["system"] = [{"type": "text", "text": self.billing}, *body.get("system", ())]
        dropped += [fields for added in left.values() for fields in added]
        names = [name for fields in dropped for name in _names(fields)] + ([] if same else list(self.headers))
        if names:
            draft.note(f"these parts of the {self.protocol} request were dropped: {', '.join(sorted(set(names))[:20])}")

    def _put_system(self, body: Json, *, same: bool) -> None:
        first: Json = next(iter(body.get("messages", ())), {})
        holder, key = (body, "system") if "system" in body or first.get("role") != "system" else (first, "content")
        if not (sent := holder.get(key)):
            return
        text = sent if isinstance(sent, str) else _joined(sent)
        # If an interceptor or fitting has changed the prompt, theirs stands, with the last marker.
        markers = [_only_marker(block) for block in self.system if MARKER in block][-1:] or [{}]
        blocks = self.system if text == _joined(self.system) else [{"type": "text", "text": text, **markers[0]}]
        holder[key] = blocks if same else [{"type": "text", "text": b["text"], **_only_marker(b)} for b in blocks]

    def _put_thinking(self, body: Json, asked: Json, draft: "Draft") -> None:
        """Unless fitting found that this model, or this conversation, cannot take it."""
        kind, budget, fitted = asked.get("type"), asked.get("budget_tokens"), body.get("thinking", {}).get("type")
        if kind == "adaptive" and not draft.dialect.adaptive_thinking:
            draft.note("adaptive thinking was not asked for: this model has none")
            return
        if fitted is None:  # either fitting turned it off, which some models need no field for, or it was not consulted
            fits = kind == "disabled" or (draft.request.reasoning is None and draft.reasoning_fields is None)
        else:
            fits = fitted == kind or (fitted, kind) == ("enabled", "adaptive")
        if fits and (not isinstance(budget, int) or budget < body.get("max_tokens", 0)):
            body["thinking"] = asked
            if self.effort and draft.dialect.adaptive_thinking:
                body["output_config"] = {"effort": self.effort} | body.get("output_config", {})


def _rest(fields: Mapping[str, Any], known: Collection[str]) -> Json:
    return {key: value for key, value in fields.items() if key != _WHOLE and key not in known and value not in _UNSET}


def _only_marker(fields: Json) -> Json:
    return {MARKER: fields[MARKER]} if MARKER in fields else {}


def _names(fields: Json) -> list[str]:
    return [f"{str(fields[_WHOLE])[:60]} blocks"] if _WHOLE in fields else [name[:60] for name in fields]


def _joined(blocks: list[Json]) -> str:
    return "\n\n".join([block["text"] for block in blocks])


def _nodes(body: Json) -> list[_Node]:
    """Each tool, message and block of a Messages, Chat Completions or Responses body."""
    declared = [tool.get("function", tool) for tool in body.get("tools", ())]
    nodes: list[_Node] = [("tool", tool.get("name"), tool) for tool in declared]
    for message in body.get("messages") or body.get("input") or ():
        content = message.get("content") or message.get("output")
        if isinstance(content, str):
            nodes += ("message", content, message), ("text", content, message)
        elif isinstance(content, list) and ("role" in message or message.get("type") == "function_call_output"):
            nodes.append(("message", content[0].get("text"), message))
            _add_blocks(content, nodes)
    return nodes


def _add_blocks(content: list[Json], nodes: list[_Node]) -> None:
    for block in content:
        kind = block.get("type")
        if kind == "tool_use":
            nodes.append(("call", block.get("id"), block))
        elif kind == "tool_result":
            _add_blocks(block.get("content", ()), nodes)
            nodes.append(("result", block.get("tool_use_id"), block))
        elif "text" in block:
            nodes.append(("text", block["text"], block))
        else:
            match block:
                case {"image_url": {"url": url} as image}:
                    nodes.append(("media", media_anchor(url), image))
                case {"image_url": source} | {"source": {"data": source} | {"url": source}}:
                    nodes.append(("media", media_anchor(source), block))


def media_anchor(source: str | None) -> str:
    """The same for base64 data and for a `data:` URL of it."""
    return (source or "")[-200:].rpartition(",")[2]


def _attach(node: Json, anchor: str, fields: Json, *, has_items: bool) -> None:
    """In a protocol that `has_items`, an unknown kind is a whole item of the history, and not a part of a message."""
    key, is_whole = "output" if "output" in node else "content", _WHOLE in fields
    if anchor.startswith("text:") and isinstance(text := node.get(key), str) and not (is_whole and has_items):
        node[key] = [fields if is_whole else {"type": "input_text" if has_items else "text", "text": text, **fields}]
        return
    if is_whole:
        node.clear()
    node.update(fields)
