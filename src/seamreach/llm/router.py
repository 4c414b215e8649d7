"""Decides, for each request, which targets may answer it and in what order."""

from pathlib import Path

from seamreach.errors import ConfigError, KeyPath, nearest
from seamreach.llm.adapter import HttpAdapter
from seamreach.llm.chunks import ModelError
from seamreach.llm.outbound import scoped
from seamreach.llm.presets import PRESETS
from seamreach.llm.providers import Provider, Target
from seamreach.llm.recovery import Recovery
from seamreach.llm.request import ChatRequest
from seamreach.llm.settings import ProviderSettings, SeamSettings
from seamreach.llm.stream import Batches, Progress, Stream
from seamreach.net import HttpClient
from seamreach.secrets import Secrets

MAX_NAME_LENGTH = 512


class Router:
    """A `ChatModel`, built from one version of the config."""

    def __init__(self, settings: SeamSettings, *, http: HttpClient, secrets: Secrets, folder: Path) -> None:
        self._settings = settings
        self._secrets = secrets
        self._folder = folder
        self._recovery = Recovery(settings.recovery, HttpAdapter(http, secrets.redactor).attempt)
        self.providers: dict[str, Provider] = {}
        for name in settings.providers:
            if "/" in name:
                raise ConfigError("a provider's name cannot hold a slash.", ("providers", name))
            self._provider(name)
        self._aliases: dict[str, list[Target]] = {}
        for alias, names in settings.models.items():
            if not names:
                raise ConfigError("list at least one provider/model.", ("models", alias))
            self._aliases[alias] = [t for name in names for t in self._configured(name, ("models", alias))]
        if settings.router.default:
            self._configured(settings.router.default, ("router", "default"))

    def stream(self, request: ChatRequest) -> Stream:
        progress = Progress()
        try:
            source = self._recovery.run(*self.route(request), progress)
        except ModelError as error:
            source = _refused(error)
        return Stream.from_batches(source, output=request.output, progress=progress)

    def route(self, request: ChatRequest) -> tuple[ChatRequest, list[Target]]:
        """The request as its attempts get it, and their targets. Raises `ModelError` where there is no route."""
        name = request.model or self._settings.router.default
        if not name:
            raise ModelError.of("not_found", "no model was named. Name one as provider/model, or set router.default.")
        targets = self._targets(name)
        if request.extra:
            request = request.replace(extra=scoped(request.extra, targets[0], self.providers))
        if request.api_key:  # a key belongs to one provider, and must never be shown to another
            targets = [target for target in targets if target.provider is targets[0].provider]
        return request, targets

    def _targets(self, name: str) -> list[Target]:
        if name in self._aliases:
            return self._aliases[name]
        provider, _, model = name.partition("/")
        if not model.strip(".") or len(name) > MAX_NAME_LENGTH or not name.isprintable():
            close = nearest(name[:MAX_NAME_LENGTH], self._aliases)
            fix = f'Did you mean "{close[0]}"?' if close else "Write provider/model, or add it under `models`."
            raise ModelError.of("not_found", f"{name[:100]!r} is not a known model. {fix}")
        if provider not in self.providers and provider not in PRESETS:
            close = nearest(provider, [*self.providers, *PRESETS])
            fix = f'Did you mean "{close[0]}"?' if close else "Add it under `providers`."
            raise ModelError.of("not_found", f'"{provider}" is not a known provider. {fix}')
        try:
            return [self._provider(provider).target(model)]
        except ConfigError as error:
            raise ModelError.of("invalid_request", str(error)) from error

    def _configured(self, name: str, path: KeyPath) -> list[Target]:
        try:
            return self._targets(name)
        except ModelError as error:
            raise ConfigError(error.failure.message, path) from None

    def _provider(self, name: str) -> Provider:
        if name not in self.providers:
            settings = self._settings.providers.get(name, ProviderSettings())
            self.providers[name] = Provider(name, settings, secrets=self._secrets, folder=self._folder)
        return self.providers[name]


async def _refused(error: ModelError) -> Batches:
    yield Progress().ending("error", error.failure)
