"""What a client can ask without calling a model: which models it may use, and how many tokens a request holds."""

from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from seamreach.access.callers import Caller
from seamreach.audit import new_request_id
from seamreach.llm.chunks import Failure, ModelError
from seamreach.llm.estimate import estimate_tokens
from seamreach.llm.routing.router import AUTO
from seamreach.llm.wire.answering import dump
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway, Snapshot
from seamreach.server.asgi import send_json
from seamreach.server.auth import require_agent
from seamreach.server.models.admission import Refusal, admit
from seamreach.server.models.answers import call_headers, refused, send_answer
from seamreach.server.models.protocols import CHAT, MESSAGES


class CountTokens:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id = new_request_id()
        try:
            caller, incoming, _ = await admit(self._gateway, MESSAGES, scope, receive, request_id)
        except Refusal as refusal:
            headers = call_headers(scope, refusal.request_id or request_id)
            await send_answer(send, refused(MESSAGES.encoder, refusal), headers)
        except ClientDisconnect:
            pass
        else:
            await send_json(send, dump({"input_tokens": estimate_tokens(incoming.request)}), caller)


class ListModels:
    """Both SDKs use this path. Anthropic's is known by its version header."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        snapshot, is_anthropic = self._gateway.snapshot, b"anthropic-version" in dict(scope["headers"])
        entry = _anthropic_entry if is_anthropic else _openai_entry
        try:
            caller = await require_agent(scope, snapshot.directory)
        except ReachError as error:
            refusal = Refusal.of(error)
        else:
            name = scope["path_params"].get("name")
            if not name:
                names = _names(snapshot, caller)
                page = _anthropic_page(names) if is_anthropic else {"object": "list"}
                return await send_json(send, dump(page | {"data": [*map(entry, names)]}), caller)
            if _is_usable(name, snapshot, caller):
                return await send_json(send, dump(entry(name)), caller)
            refusal = Refusal(Failure("not_found", f'this agent has no model "{name[:100]}". See GET /v1/models.'))
        await send_answer(send, refused((MESSAGES if is_anthropic else CHAT).encoder, refusal), [])


def _names(snapshot: Snapshot, caller: Caller) -> list[str]:
    """Those that the config spells out. A pattern allows more than can be listed."""
    settings = snapshot.config.seam
    named = [AUTO, *settings.models, *caller.models.texts, *filter(None, [settings.router.default])]
    named += [name for rule in settings.router.rules for name in rule.names]
    for alias in settings.models.values():
        named += alias if isinstance(alias, list) else alias.targets
    named += [f"{name}/{model}" for name, provider in settings.providers.items() for model in provider.models]
    return [name for name in dict.fromkeys(named) if "*" not in name and _is_usable(name, snapshot, caller)]


def _is_usable(name: str, snapshot: Snapshot, caller: Caller) -> bool:
    if name not in caller.models:
        return False
    router = snapshot.config.seam.router
    if name == AUTO and (router.default or router.rules):
        return True
    try:
        snapshot.models.router.names.resolve(name)
    except ModelError:
        return False
    return True


def _openai_entry(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "seamreach"}


def _anthropic_entry(name: str) -> dict[str, Any]:
    return {"id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}


def _anthropic_page(names: list[str]) -> dict[str, Any]:
    return {"has_more": False, "first_id": names[0] if names else None, "last_id": names[-1] if names else None}
