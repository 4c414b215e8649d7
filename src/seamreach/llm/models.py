"""The seam as one version of the config has it: interceptors, then the router, then recovery, then the adapter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seamreach.core.errors import ConfigError, KeyPath, SeamreachError, import_named
from seamreach.core.net import HttpClient
from seamreach.core.secrets import Secrets
from seamreach.llm.adapter import HttpAdapter
from seamreach.llm.chunks import ModelError
from seamreach.llm.explain import Explanation, explain
from seamreach.llm.interceptors import Interceptor, chained
from seamreach.llm.recovery.attempts import Recovery
from seamreach.llm.recovery.health import Health
from seamreach.llm.recovery.policies import DEFAULT_POLICIES, Policy
from seamreach.llm.request import ChatRequest
from seamreach.llm.routing.names import Names
from seamreach.llm.routing.router import Router
from seamreach.llm.settings import SeamSettings
from seamreach.llm.stream import ChatModel


@dataclass(frozen=True, kw_only=True)
class Equipment:
    """What outlives a change of config: connections, health, and the program's own additions."""

    interceptors: Sequence[Interceptor] = ()
    models: Mapping[str, ChatModel] = field(default_factory=dict)
    policies: Sequence[Policy] | None = None
    http: HttpClient = field(default_factory=HttpClient)
    health: Health = field(default_factory=Health)


class Models:
    """A `ChatModel`."""

    def __init__(self, settings: SeamSettings, equipment: Equipment, *, secrets: Secrets, folder: Path) -> None:
        self._redactor = secrets.redactor
        chain = _policies(settings) if equipment.policies is None else equipment.policies
        recovery = Recovery(settings.recovery, chain, HttpAdapter(equipment.http, secrets.redactor), equipment.health)
        self.router = Router(
            settings.router, Names(settings, equipment.models, secrets=secrets, folder=folder), recovery
        )
        self.stream = chained([*_interceptors(settings), *equipment.interceptors], self.router.stream)

    async def explain(self, request: ChatRequest) -> list[Explanation]:
        options = await self.router.route(request)
        await self.check()  # a secret must have been read to be recognised
        return [explain(option.request, option.target, self._redactor) for option in options if option.target]

    async def context_window(self, request: ChatRequest) -> int | None:
        """Of the model that would be asked first, if it is known."""
        try:
            return await (await self.router.route(request))[0].context_window()
        except ModelError:
            return None

    async def check(self) -> list[str]:
        problems = []
        for name, provider in list(self.router.names.providers.items()):
            try:
                await provider.check()
            except SeamreachError as error:
                problems.append(f"providers.{name}: {error}")
        return problems


def _interceptors(settings: SeamSettings) -> list[Interceptor]:
    found = [_load(name, ("interceptors", position)) for position, name in enumerate(settings.interceptors)]
    if not settings.output_guard:
        return found
    from seamreach.llm.interceptors.guard import OutputGuard

    try:
        return [OutputGuard(settings.output_guard), *found]
    except SeamreachError as error:
        raise ConfigError(str(error), ("output_guard",)) from None


def _policies(settings: SeamSettings) -> Sequence[Policy]:
    built_in = {policy.__name__: policy for policy in DEFAULT_POLICIES}
    named = enumerate(settings.recovery.policies or built_in)
    return [built_in.get(name) or _load(name, ("recovery", "policies", position)) for position, name in named]


def _load(name: str, path: KeyPath) -> Any:
    if not callable(found := import_named(name, path)):
        raise ConfigError(f'"{name}" cannot be called. Write it as module:function.', path)
    return found
