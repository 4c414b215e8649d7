"""`Seam`: every model behind one call."""

from contextlib import suppress
from typing import Any, Self

from seamreach.config import ConfigSource
from seamreach.errors import SeamreachError
from seamreach.llm.explain import Explanation, explain
from seamreach.llm.messages import Message
from seamreach.llm.reply import Reply
from seamreach.llm.request import ChatRequest
from seamreach.llm.router import Router
from seamreach.llm.stream import Stream
from seamreach.net import HttpClient
from seamreach.runtime.config import read_config
from seamreach.secrets import Secrets


class Seam:
    """`config` is a mapping, a path, a list of either, or nothing: the presets, with their usual variables.

    It opens no store and writes no file. `async with` closes its connections at once; without it, they close
    when the event loop ends.
    """

    def __init__(self, config: ConfigSource = None) -> None:
        loaded = read_config(config)
        folder = loaded.document.folder
        self._http = HttpClient()
        self._secrets = Secrets(folder)
        with loaded.document.locating():
            self._router = Router(loaded.seam, http=self._http, secrets=self._secrets, folder=folder)

    def stream(self, /, request: ChatRequest | str, **fields: Any) -> Stream:
        """`fields` are those of `ChatRequest`. A failure arrives as the stream's finish, never as an exception."""
        return self._router.stream(as_request(request, fields))

    async def complete(self, /, request: ChatRequest | str, **fields: Any) -> Reply:
        """The same stream, folded. Raises `ModelError` if it ends in `error`."""
        return await self.stream(request, **fields).result()

    async def explain(self, /, request: ChatRequest | str, **fields: Any) -> list[Explanation]:
        """What each target of the request's route would be sent, in fallback order. Nothing is sent."""
        routed, targets = self._router.route(as_request(request, fields))
        for target in targets:
            with suppress(SeamreachError):
                await target.provider.check()  # a secret must have been read to be recognised
        return [explain(routed, target, self._secrets.redactor) for target in targets]

    async def check(self) -> list[str]:
        """What would stop the providers in the config from being called, such as a missing key."""
        problems = []
        for name, provider in self._router.providers.items():
            try:
                await provider.check()
            except SeamreachError as error:
                problems.append(f"providers.{name}: {error}")
        return problems

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def as_request(request: ChatRequest | str, fields: dict[str, Any]) -> ChatRequest:
    if isinstance(request, ChatRequest):
        return request.replace(**fields) if fields else request
    return ChatRequest([Message.user(request)] if isinstance(request, str) else request, **fields)
