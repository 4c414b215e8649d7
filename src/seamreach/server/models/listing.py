"""What a client can ask without calling a model: which models it may use, and how many tokens a request holds."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from seamreach.core.config import Patterns
from seamreach.core.store import StoreError
from seamreach.governance.access.callers import Caller
from seamreach.governance.audit import new_request_id
from seamreach.llm.chunks import Failure, Finish, ModelError
from seamreach.llm.presets import NO_PRESET, PRESETS
from seamreach.llm.request import ChatRequest
from seamreach.llm.routing import AUTO
from seamreach.llm.settings import ProviderSettings, SeamSettings
from seamreach.llm.wire.answering import HttpAnswer, dump
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway, Snapshot
from seamreach.runtime.metering.counting import CountCall
from seamreach.server.asgi import CALLER, RESERVATION, route_path, send_json
from seamreach.server.auth import require_agent
from seamreach.server.cancellation import DisconnectWatcher
from seamreach.server.models.admission import RequestRefused, admit
from seamreach.server.models.answers import answer_cut_off, call_headers, failed, refused, send_answer
from seamreach.server.models.issued import may_name_items, recorded_refusal, with_items
from seamreach.server.models.protocols import CHAT, GEMINI, MESSAGES, ClientProtocol
from seamreach.server.models.replay import ReplayCodec
from seamreach.server.models.unserved import client_of


class _Question(ABC):
    """An endpoint that answers a question about a request, without asking a model to answer the request itself."""

    def __init__(self, gateway: Gateway, protocol: ClientProtocol) -> None:
        self._gateway = gateway
        self._protocol = protocol

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway, request_id, encoder = self._gateway, new_request_id(), self._protocol.encoder
        try:
            caller, incoming, trace_id = await admit(gateway, self._protocol, scope, receive, request_id)
            if may_name_items(incoming.request):
                owned = gateway.snapshot.model_pipeline.owned_by(caller)
                try:
                    incoming = await with_items(incoming, owned, gateway.services.reasoning, scope[RESERVATION])
                except (StoreError, RequestRefused) as error:
                    via = self._protocol.name
                    raise await recorded_refusal(gateway, caller, error, via, request_id, trace_id) from None
            with DisconnectWatcher(receive):
                answer, finish = await self._answer(caller, incoming.request, request_id, trace_id)
            await send_answer(send, answer, call_headers(scope, request_id, finish.model, finish.notices))
        except RequestRefused as refusal:
            await send_answer(send, refused(encoder, refusal), call_headers(scope, request_id))
        except asyncio.CancelledError as cancellation:
            await answer_cut_off(cancellation, send, encoder, call_headers(scope, request_id))
        except ClientDisconnect:
            pass

    @abstractmethod
    async def _answer(
        self, caller: Caller, request: ChatRequest, request_id: str, trace_id: str | None
    ) -> tuple[HttpAnswer, Finish]: ...


class CountTokens(_Question):
    """Counts the input tokens of a request, on its provider where that can count."""

    async def _answer(
        self, caller: Caller, request: ChatRequest, request_id: str, trace_id: str | None
    ) -> tuple[HttpAnswer, Finish]:
        with suppress(StoreError):  # The count then leaves out the reasoning that the store holds.
            request = await ReplayCodec(self._gateway.services.reasoning, caller, request).restored()
        original, snapshot = request.original, self._gateway.snapshot
        assert original is not None
        original.request = request.replace(original=None)
        call = CountCall(snapshot.models, request, via=original.protocol, request_id=request_id, trace_id=trace_id)
        *_, finish = [batch[-1] async for batch in snapshot.model_pipeline.run(caller, call, remote=True)]
        assert isinstance(finish, Finish)
        if finish.failure:
            return failed(self._protocol.encoder, finish.failure, finish.attempts, original.answer.error), finish
        return _success(call.document), finish


class ContextWindow(_Question):
    """Gives the context window of the model that a request would ask first."""

    async def _answer(
        self, caller: Caller, request: ChatRequest, request_id: str, trace_id: str | None
    ) -> tuple[HttpAnswer, Finish]:
        is_granted = request.model is None or request.model == AUTO or request.model in caller.models
        window = await self._gateway.snapshot.models.context_window(request) if is_granted else None
        return _success({"tokens": window}), Finish("stop")


def _success(document: object) -> HttpAnswer:
    return HttpAnswer(200, {"content-type": "application/json"}, dump(document))


class ListModels:
    """Lists the models that the agent may use, in the shape of the client's protocol."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        protocol = client_of(scope, route_path(scope)) or CHAT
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
