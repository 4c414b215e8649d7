"""Makes the exact bytes that one target gets for a request."""

from collections.abc import Collection
from hashlib import sha256
from typing import Any

import msgspec

from seamreach.llm.draft import Draft
from seamreach.llm.fitting import fit
from seamreach.llm.presets import PRESETS
from seamreach.llm.providers import Target
from seamreach.llm.request import ChatRequest
from seamreach.llm.wire import is_protocol

_encode = msgspec.json.Encoder().encode


def prepare(request: ChatRequest, target: Target) -> Draft:
    """`request.extra` must have been through `scoped`. Raises `ModelError` for what the target cannot be asked."""
    issuer = target.issuer
    if request.api_key:  # another key may be another account
        issuer += sha256(request.api_key.encode()).hexdigest()[:8]
    draft = Draft(request.replace(), target.model, target.dialect, issuer)
    try:
        extra = draft.request.extra = _extra(draft, target) if request.extra else None
        fit(draft)
        body = target.protocol.encode(draft)
        if draft.reasoning_fields:
            body = _merged(body, draft.reasoning_fields)
        if request.native:
            request.native.put_back(body, target.protocol.name, vendor=target.provider.vendor, draft=draft)
        for fields in (target.dialect.body, extra):
            if fields:
                body = _merged(body, fields)
        draft.body = _encode(body)
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise draft.refusal(f"the request cannot be written as JSON: {error}.") from error
    return draft


def scoped(extra: dict[str, Any], first: Target, providers: Collection[str]) -> dict[str, dict[str, Any]]:
    """`extra` by whom it is for. Bare fields are for the vendor asked first, since a fallback would refuse them."""
    scopes = {
        name: fields
        for name, fields in extra.items()
        if isinstance(fields, dict) and (name in providers or name in PRESETS or is_protocol(name))
    }
    bare = {name: value for name, value in extra.items() if name not in scopes}
    return {_own_scope(first): bare, **scopes} if bare else scopes


def _own_scope(target: Target) -> str:
    return f"{target.provider.vendor or target.provider.name} ({target.protocol.name})"


def _extra(draft: Draft, target: Target) -> dict[str, Any]:
    extra, fields = draft.request.extra or {}, dict[str, Any]()
    mine = (_own_scope(target), target.protocol.name, target.provider.vendor, target.provider.name)
    for scope in dict.fromkeys(mine):
        fields = _merged(fields, extra.get(scope or "", {}), keep_nulls=True)
    for scope in extra:
        if scope not in mine and extra[scope]:
            draft.note(f"extra fields for {scope} were dropped: {', '.join(extra[scope])}")
    return fields


def _merged(body: dict[str, Any], fields: dict[str, Any], *, keep_nulls: bool = False) -> dict[str, Any]:
    """A copy of `body` with `fields` laid over it: maps merge, tools add up, and a null removes a field."""
    merged = dict(body)
    for name, value in fields.items():
        if value is None and not keep_nulls:
            merged.pop(name, None)
        elif name == "tools" and isinstance(value, list):  # a vendor's own tools, such as its web search
            merged[name] = [*(merged.get(name) or ()), *value]
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = _merged(merged[name], value, keep_nulls=keep_nulls)
        else:
            merged[name] = value
    return merged
