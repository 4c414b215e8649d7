"""What a client can ask without calling a model: which models it may use, and how many tokens a request holds."""

import asyncio
from abc import ABC, abstractmethod
from functools import cache
from itertools import chain
from typing import Any, ClassVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from seamreach.core.config import Patterns
from seamreach.governance.access.callers import Caller
from seamreach.governance.audit import new_request_id
from seamreach.llm.chunks import Failure, ModelError
from seamreach.llm.presets import NO_PRESET, PRESETS
from seamreach.llm.request import ChatRequest, estimate_tokens
from seamreach.llm.routing import AUTO
from seamreach.llm.settings import ProviderSettings, SeamSettings
from seamreach.llm.wire.answering import dump
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway, Snapshot
from seamreach.server.asgi import CALLER, headers_of, send_json
from seamreach.server.auth import require_agent
from seamreach.server.models.admission import RequestRefused, admit
from seamreach.server.models.answers import call_headers, refused, send_answer
from seamreach.server.models.protocols import CHAT, GEMINI, MESSAGES, OWN, ClientProtocol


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
    """Lists the models that the agent may use, in the shape of the client's protocol."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        protocol = MESSAGES if b"anthropic-version" in headers_of(scope) else CHAT
        if "/v1beta/models" in scope["path"]:
            protocol = GEMINI
        try:
            document = await self._document(scope, protocol)
        except RequestRefused as refusal:
            await send_answer(send, refused(protocol.encoder, refusal), [])
        else:
            await send_json(send, dump(document), scope[CALLER])

    async def _document(self, scope: Scope, protocol: ClientProtocol) -> dict[str, Any]:
        snapshot = self._gateway.snapshot
        entry = _gemini_entry if protocol is GEMINI else _anthropic_entry if protocol is MESSAGES else _openai_entry
        try:
            caller = await require_agent(scope, snapshot)
        except ReachError as error:
            raise RequestRefused.of(error) from None
        if name := scope["path_params"].get("name"):
            if not _is_usable(name, snapshot, caller):
                raise RequestRefused(
                    Failure("not_found", f'this agent has no model "{name[:100]}". See GET /v1/models.')
                )
            return entry(name)
        names = await _names(snapshot, caller)
        if protocol is GEMINI:
            return {"models": [*map(entry, names)]}
        return (_anthropic_page(names) if protocol is MESSAGES else {"object": "list"}) | {"data": [*map(entry, names)]}


async def _names(snapshot: Snapshot, caller: Caller) -> list[str]:
    """The names that the config spells out, and then those of the known models that its patterns stand for."""
    settings = snapshot.config.seam
    aliases = {alias: value if isinstance(value, list) else value.targets for alias, value in settings.models.items()}
    named = [AUTO, *aliases, *caller.models.texts, *settings.router.names, *chain(*aliases.values())]
    named += [f"{name}/{model}" for name, provider in settings.providers.items() for model in provider.models]
    known = [name for name in named if "/" in name and "*" not in name]
    # A preset counts once the config names it: most of the others have no key.
    for provider in dict.fromkeys([*settings.providers, *(name.partition("/")[0] for name in named if "/" in name)]):
        known += [f"{provider}/{model}" for model in await _catalogue_of(provider, settings)]
    for alias, targets in aliases.items():
        before, star, after = targets[0].partition("*")
        if star:
            behind = Patterns(targets[:1])
            named += [alias.replace("*", name[len(before) :].removesuffix(after)) for name in known if name in behind]
    listed = dict.fromkeys([*named, *known])
    return [name for name in listed if "*" not in name and _is_usable(name, snapshot, caller)]


async def _catalogue_of(name: str, settings: SeamSettings) -> tuple[str, ...]:
    """The models that the price table lists for a provider's vendor."""
    provider = settings.providers.get(name, ProviderSettings())
    catalogue = provider.prices or PRESETS.get(provider.vendor or name, NO_PRESET).prices
    return await asyncio.to_thread(_catalogue, catalogue) if catalogue else ()


@cache
def _catalogue(vendor: str) -> tuple[str, ...]:
    from genai_prices.data_snapshot import get_snapshot

    listed = [model for provider in get_snapshot().providers if provider.id == vendor for model in provider.models]
    # Some entries are named for a family of models, and their id is no name that the vendor takes.
    return tuple(model.id for model in listed if not model.deprecated and model.is_match(model.id))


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


def _gemini_entry(name: str) -> dict[str, Any]:
    methods = ["generateContent", "countTokens", "embedContent"]
    return {"name": f"models/{name}", "displayName": name, "supportedGenerationMethods": methods}


def _anthropic_page(names: list[str]) -> dict[str, Any]:
    return {"has_more": False, "first_id": names[0] if names else None, "last_id": names[-1] if names else None}
