"""How to reach one configured server: its address or command, with the secrets in them read afresh."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from yarl import URL

from seamreach.connector_api import Identity, Resources
from seamreach.connectors.mcp.http import http_transport
from seamreach.connectors.mcp.settings import McpSettings
from seamreach.connectors.mcp.stdio import Child
from seamreach.core.errors import ConfigError, KeyPath
from seamreach.core.net import base_url
from seamreach.core.secrets import Secret, SecretError, is_reference
from seamreach.core.secrets.redaction import names_a_secret

MIN_MESSAGE_BYTES = 32 * 2**20
"""Far above a result's cap: images are described and not passed on, and tool lists are messages too."""

Launch = tuple[list[str], dict[str, str]]
"""A command and its environment, or else a URL alone. A session lasts only while this stays the same."""


class Server:
    def __init__(self, settings: McpSettings, resources: Resources, path: KeyPath) -> None:
        self._settings, self._resources, self._path = settings, resources, path
        self._cwd = resources.folder / Path(settings.cwd).expanduser()
        self._max_message_bytes = max(MIN_MESSAGE_BYTES, 4 * settings.max_result_bytes)

        def held(value: str, *place: str | int) -> Secret | str:
            secret = is_reference(value) or (len(place) > 1 and names_a_secret(str(place[-1])))
            return resources.secrets.resolve(value, (*path, *place)) if secret else value

        self._env = {name: held(value, "env", name) for name, value in settings.env.items()}
        self._headers = {name: held(value, "headers", name) for name, value in settings.headers.items()}
        # In an argument, file:// is far more often an address than a secret.
        args = [arg if arg.startswith("file:") else held(arg, "args") for arg in map(str, settings.args)]
        self._target = [held(settings.url, "url")] if settings.url else [settings.command or "", *args]
        if settings.url and not is_reference(settings.url):
            base_url(settings.url, (*path, "url"))

    async def launch(self, identity: Identity | None) -> Launch:
        """Raises `SecretError`."""
        env = {name: await _read(value) for name, value in self._env.items()}
        if identity and self._settings.command:
            env |= await self._credential(identity)
        return [await _read(part) for part in self._target], env

    def transport(
        self, launch: Launch, identity: Identity | None, on_end: Callable[[], None]
    ) -> tuple[AbstractAsyncContextManager[Any], Sequence[str]]:
        """The SDK's transport, and what a child process has last printed."""
        target, env = launch
        if self._settings.command:
            child = Child(target, env=env, cwd=self._cwd, max_message_bytes=self._max_message_bytes, on_end=on_end)
            return child.transport(), child.last_words
        try:
            base_url(target[0], (*self._path, "url"))
        except ConfigError as error:
            raise SecretError(str(error)) from None
        url = URL(target[0].strip())  # as written: servers tell /mcp from /mcp/
        limit = self._max_message_bytes
        return http_transport(url, identity, self._read_headers, self._resources, max_message_bytes=limit), ()

    async def _read_headers(self) -> dict[str, str]:
        return {name: await _read(value) for name, value in self._headers.items()}

    async def _credential(self, identity: Identity) -> dict[str, str]:
        names = self._settings.identity_env
        if self._settings.identities[identity.name].basic:
            pairs = zip((names.username, names.password), await identity.login(), strict=True)
            return {name: value for name, value in pairs if name}
        headers: dict[str, str] = {}
        await identity.authorize("POST", URL(), headers, None)
        return {names.token or "": headers["Authorization"].removeprefix("Bearer ")}


async def _read(value: Secret | str) -> str:
    return value if isinstance(value, str) else await value.read()
