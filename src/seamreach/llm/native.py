"""Puts the `Native` parts of a gateway client's request back into the body that an encoder has made."""

from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import MARKER, WHOLE_BLOCK, Json, Native, joined_text, media_anchor, other_fields

_Node = tuple[str, str | None, Json]
"""The two halves of an anchor, and the part of a body that it names."""


def put_back(native: Native, body: Json, protocol: str, *, vendor: str | None, prepared: ProviderRequest) -> None:
    """Changes `body`, which an encoder has just made. Cache markers also suit any Messages provider."""
    same = protocol == native.protocol
    if native.needs_own_protocol and not same:
        raise prepared.refusal(
            f"{native.needs_own_protocol[:60]} content goes only to a provider of {native.protocol}."
        )
    left = {anchor: list(added) for anchor, added in native.additions.items()}
    dropped = [other_fields(block, ("text",)) for block in native.system]
    if same or protocol == "anthropic":
        nodes = _nodes(body) if left or native.has_markers else []
        if native.has_markers:  # ours would take up the client's four, and break the order of its lifetimes
            for node in (body, *body.get("system", ()), *[node for _, _, node in nodes]):
                node.pop(MARKER, None)
        dropped = [] if same else [other_fields(fields, (MARKER,)) for fields in dropped]
        if native.system:
            _put_system(native, body, same=same)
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
    if same and native.thinking:
        _put_thinking(native, body, native.thinking, prepared)
    if same and native.billing and vendor == "anthropic":
        body["system"] = [{"type": "text", "text": native.billing}, *body.get("system", ())]
    dropped += [fields for added in left.values() for fields in added]
    names = [name for fields in dropped for name in _names(fields)] + ([] if same else list(native.headers))
    if names:
        prepared.note(
            f"these parts of the {native.protocol} request were dropped: {', '.join(sorted(set(names))[:20])}"
        )


def _put_system(native: Native, body: Json, *, same: bool) -> None:
    first: Json = next(iter(body.get("messages", ())), {})
    holder, key = (body, "system") if "system" in body or first.get("role") != "system" else (first, "content")
    if not (sent := holder.get(key)):
        return
    text = sent if isinstance(sent, str) else joined_text(sent)
    # If an interceptor or fitting has changed the prompt, theirs stands, with the last marker.
    markers = [_only_marker(block) for block in native.system if MARKER in block][-1:] or [{}]
    blocks = native.system if text == joined_text(native.system) else [{"type": "text", "text": text, **markers[0]}]
    holder[key] = blocks if same else [{"type": "text", "text": b["text"], **_only_marker(b)} for b in blocks]


def _put_thinking(native: Native, body: Json, asked: Json, prepared: ProviderRequest) -> None:
    """Unless fitting found that this model, or this conversation, cannot take it."""
    kind, budget, fitted = asked.get("type"), asked.get("budget_tokens"), body.get("thinking", {}).get("type")
    if kind == "adaptive" and not prepared.dialect.adaptive_thinking:
        prepared.note("adaptive thinking was not asked for: this model has none")
        return
    if fitted is None:  # either fitting turned it off, which some models need no field for, or it was not consulted
        fits = kind == "disabled" or (prepared.request.reasoning is None and prepared.reasoning_fields is None)
    else:
        fits = fitted == kind or (fitted, kind) == ("enabled", "adaptive")
    if fits and (not isinstance(budget, int) or budget < body.get("max_tokens", 0)):
        body["thinking"] = asked
        if native.effort and prepared.dialect.adaptive_thinking:
            body["output_config"] = {"effort": native.effort} | body.get("output_config", {})


def _only_marker(fields: Json) -> Json:
    return {MARKER: fields[MARKER]} if MARKER in fields else {}


def _names(fields: Json) -> list[str]:
    return [f"{str(fields[WHOLE_BLOCK])[:60]} blocks"] if WHOLE_BLOCK in fields else [name[:60] for name in fields]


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


def _attach(node: Json, anchor: str, fields: Json, *, has_items: bool) -> None:
    """In a protocol that `has_items`, an unknown kind is a whole item of the history, and not a part of a message."""
    key, is_whole = "output" if "output" in node else "content", WHOLE_BLOCK in fields
    if anchor.startswith("text:") and isinstance(text := node.get(key), str) and not (is_whole and has_items):
        node[key] = [fields if is_whole else {"type": "input_text" if has_items else "text", "text": text, **fields}]
        return
    if is_whole:
        node.clear()
    node.update(fields)
