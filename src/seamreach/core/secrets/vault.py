"""`vault://mount/path#field`: a field of a KV v2 secret, read again from time to time."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from seamreach.core.errors import ConfigError, KeyPath, suggest
from seamreach.core.net import base_url
from seamreach.core.secrets.flight import Flight
from seamreach.core.secrets.redaction import Redactor
from seamreach.core.secrets.secret import Secret, SecretError
from seamreach.core.secrets.settings import VaultSettings
from seamreach.core.secrets.vault_session import RETRY_S, VaultDownError, VaultSession

# How long a call waits for a newer value when it has an older one.
PATIENCE_S = 0.5

_logger = logging.getLogger("seamreach.secrets")


class Vault:
    def __init__(
        self, settings: VaultSettings, *, folder: Path, resolve: Callable[[str, KeyPath], Secret], redactor: Redactor
    ) -> None:
        self.refresh_s = settings.refresh_ms / 1000
        self._settings = settings
        self._redactor = redactor
        self._url = settings.url or os.environ.get("VAULT_ADDR")
        self._session: VaultSession | None = None
        self._ca_file = str(folder / settings.ca_file) if settings.ca_file else None
        self._entries: dict[tuple[str, str], _Entry] = {}
        if self._url:
            self._url = str(base_url(self._url, ("vault", "url")))
        approle = settings.role_id or (not settings.token and os.environ.get("VAULT_ROLE_ID"))
        self._credential = {
            key: resolve(getattr(settings, key) or f"env://VAULT_{key.upper()}", ("vault", key))
            for key in (("role_id", "secret_id") if approle else ("token",))
        }

    def secret(self, reference: str, path: KeyPath, redactor: Redactor) -> Secret:
        place, _, field = reference.partition("#")
        mount, _, name = place.partition("/")
        if not (mount and name and field):
            raise ConfigError(
                "write a Vault secret as vault://mount/path#field, such as vault://secret/crm#token.", path
            )
        key = unquote(mount), name
        entry = self._entries.setdefault(key, _Entry(self, *key))
        return _Field(f"vault://{reference}", entry, field, redactor)

    async def read(self, mount: str, path: str) -> dict[str, Any]:
        if not self._url:
            raise SecretError("Vault's address is not known. Set vault.url in the config, or VAULT_ADDR.")
        credential = {key: await secret.read() for key, secret in self._credential.items()}
        if "role_id" in credential:
            credential["mount_point"] = self._settings.approle_mount
        if self._session is None:
            namespace = self._settings.namespace or os.environ.get("VAULT_NAMESPACE")
            self._session = VaultSession(self._url, namespace=namespace, ca_file=self._ca_file, redactor=self._redactor)
        return await self._session.read(mount, path, credential)

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()


class _Entry:
    """One path. Its fields are read together, so that a user name and its password change at the same moment."""

    def __init__(self, vault: Vault, mount: str, path: str) -> None:
        self._vault = vault
        self._place = mount, path
        self._fields: dict[str, Any] | None = None
        self._problem = ""
        self._stale_at = 0.0
        self._doubted_at = -RETRY_S
        self._flight = Flight(self._refresh)

    async def fields(self) -> dict[str, Any]:
        if time.monotonic() >= self._stale_at:
            await self._flight.join(patience_s=None if self._fields is None else PATIENCE_S)
        if self._fields is None:
            raise SecretError(self._problem)
        return self._fields

    def doubt(self) -> None:
        if (now := time.monotonic()) >= self._doubted_at + RETRY_S:
            self._stale_at, self._doubted_at = 0.0, now

    async def _refresh(self) -> None:
        try:
            self._fields, self._problem = await self._vault.read(*self._place), ""
        except SecretError as error:
            if self._fields is not None and str(error) != self._problem:
                _logger.warning("vault://%s/%s was not refreshed: %s", *self._place, error)
            self._problem = str(error)
            if not isinstance(error, VaultDownError):  # it was withdrawn
                self._fields = None
        self._stale_at = time.monotonic() + (
            min(RETRY_S, self._vault.refresh_s) if self._problem else self._vault.refresh_s
        )


class _Field(Secret):
    def __init__(self, source: str, entry: _Entry, field: str, redactor: Redactor) -> None:
        super().__init__(source, redactor)
        self._entry = entry
        self._field = field

    def doubt(self) -> None:
        self._entry.doubt()

    async def _fetch(self) -> str:
        fields = await self._entry.fields()
        if self._field not in fields:
            raise SecretError(f"{self.source} names a field that the secret lacks. {suggest(self._field, fields)}")
        value = fields[self._field]
        if type(value) not in (str, int) or not (text := str(value).strip()):
            raise SecretError(f"{self.source} is empty, or is not text. Store the secret there as a string.")
        return text
