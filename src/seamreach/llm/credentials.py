"""How a request proves who sends it: a key in a header, or a cloud's own credentials."""

import os
from typing import Protocol

from yarl import URL

from seamreach.core.secrets import Secret, SecretError, Secrets
from seamreach.llm.presets import Preset


class Signer(Protocol):
    source: str

    async def headers(self, url: URL, body: bytes) -> dict[str, str]:
        """Raises `SeamreachError`, with the fix, where there are no credentials."""
        ...


class Credentials:
    """In order: the request's own key, the configured one, the vendor's usual variables, then its signer."""

    def __init__(self, key: Secret | None, preset: Preset, secrets: Secrets, signer: Signer | None) -> None:
        self._key = key
        self._preset = preset
        self._signer = signer
        names = (*preset.key_variables, *preset.bearer_variables)
        self._variables = {name: secrets.resolve(f"env://{name}") for name in names}

    @property
    def source(self) -> str | None:
        """Where the credential in use comes from, in words that are safe to show."""
        found = self._key or self._variables.get(self._set_variable() or "") or self._signer
        return found.source if found else None

    async def headers(self, key_header: str, own_key: str | None, url: URL, body: bytes) -> dict[str, str]:
        if own_key:
            key = own_key.strip()
        elif self._key:
            key = await self._key.read()
        elif name := self._set_variable():
            key = await self._variables[name].read()
            key_header = "Authorization" if name in self._preset.bearer_variables else key_header
        elif self._signer:
            return await self._signer.headers(url, body)
        elif self._preset.key_optional:
            return {}
        else:
            name = self._preset.key_variables[0]
            raise SecretError(f"there is no API key. Set it with: export {name}=…, or give `api_key` in the config.")
        if not (key.isascii() and key.isprintable()):
            raise SecretError("the API key holds a line break or a character that is not ASCII. Copy it again.")
        return {key_header: f"Bearer {key}" if key_header.lower() == "authorization" else key}

    async def check(self) -> None:
        if self._key or not self._signer:
            await self.headers("", None, URL(), b"")

    def _set_variable(self) -> str | None:
        return next((name for name in self._variables if os.environ.get(name, "").strip()), None)
