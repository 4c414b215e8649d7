"""What a client can ask without calling a model: which models it may use, and how many tokens a request holds."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from seamreach.governance.access.callers import Caller
from seamreach.governance.audit import new_request_id
from seamreach.llm.chunks import Failure, ModelError
from seamreach.llm.request import ChatRequest, estimate_tokens
from seamreach.llm.routing import AUTO
from seamreach.llm.wire.answering import dump
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway, Snapshot
from seamreach.server.asgi import CALLER, headers_of, send_json
from seamreach.server.auth import require_agent
from seamreach.server.models.admission import RequestRefused, admit
from seamreach.server.models.answers import call_headers, refused, send_answer
from seamreach.server.models.protocols import CHAT, MESSAGES, OWN, ClientProtocol


class _Question(ABC):
    """An endpoint that answers a question about a request, without sending the request to a model."""

    protocol: ClassVar[ClientProtocol]

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id = new_request_id()
        try:
            caller, incoming, _ = await admit(self._gateway, self.protocol, scope, receive, request_id)
        except RequestRefused as refusal:
            headers = call_headers(scope, request_id)
            await send_answer(send, refused(self.protocol.encoder, refusal), headers)
        except ClientDisconnect:
            pass
        else:
            await send_json(send, dump(await self._answer(caller, incoming.request)), caller)

    @abstractmethod
    async def _answer(self, caller: Caller, request: ChatRequest) -> dict[str, int | None]: ...


class CountTokens(_Question):
    """Estimates the input tokens of a Messages request."""

    protocol = MESSAGES

    async def _answer(self, caller: Caller, request: ChatRequest) -> dict[str, int | None]:
        return {"input_tokens": estimate_tokens(request)}


class ContextWindow(_Question):
    """Gives the context window of the model that a request would ask first."""

    protocol = OWN

    async def _answer(self, caller: Caller, request: ChatRequest) -> dict[str, int | None]:
        is_granted = request.model is None or request.model == AUTO or request.model in caller.models
        return {"tokens": await self._gateway.snapshot.models.context_window(request) if is_granted else None}


class ListModels:
    """Lists the models that the agent may use, in Anthropic's shape if the request has its version header."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_anthropic = b"anthropic-version" in headers_of(scope)
        try:
            document = await self._document(scope, is_anthropic=is_anthropic)
        except RequestRefused as refusal:
            await send_answer(send, refused((MESSAGES if is_anthropic else CHAT).encoder, refusal), [])
        else:
            await send_json(send, dump(document), scope[CALLER])

    async def _document(self, scope: Scope, *, is_anthropic: bool) -> dict[str, Any]:
        snapshot = self._gateway.snapshot
        entry = _anthropic_entry if is_anthropic else _openai_entry
        try:
            caller = await require_agent(scope, snapshot)
        except ReachError as error:
            raise RequestRefused.of(error) from None
        if not (name := scope["path_params"].get("name")):
            names = _names(snapshot, caller)
            return (_anthropic_page(names) if is_anthropic else {"object": "list"}) | {"data": [*map(entry, names)]}
        if not _is_usable(name, snapshot, caller):
            raise RequestRefused(Failure("not_found", f'this agent has no model "{name[:100]}". See GET /v1/models.'))
        return entry(name)


def _names(snapshot: Snapshot, caller: Caller) -> list[str]:
    """Those that the config spells out. A pattern allows more than can be listed."""
    settings = snapshot.config.seam
    named = [AUTO, *settings.models, *caller.models.texts, *settings.router.names]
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
