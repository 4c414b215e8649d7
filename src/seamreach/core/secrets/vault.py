"""Secrets written as `vault://mount/path#field`: a field of a KV v2 secret, read again from time to time."""

import asyncio
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from seamreach.core.errors import ConfigError, KeyPath, import_extra, suggest
from seamreach.core.net import base_url
from seamreach.core.secrets.redaction import Redactor
from seamreach.core.secrets.secret import Secret, SecretError
from seamreach.core.secrets.settings import VaultSettings
from seamreach.core.single_flight import SingleFlight

# How long a call waits for a newer value when it has an older one.
PATIENCE_S = 0.5
TIMEOUT_S = 5
RETRY_S = 1.0

_logger = logging.getLogger("seamreach.secrets")


class Vault:
    """The config's Vault server. It signs in on the first read, and keeps each path that has been read."""

    def __init__(
        self, settings: VaultSettings, *, folder: Path, resolve: Callable[[str, KeyPath], Secret], redactor: Redactor
    ) -> None:
        self.refresh_s = settings.refresh_ms / 1000
        self._settings = settings
        self._redactor = redactor
        self._url = settings.url or os.environ.get("VAULT_ADDR")
        self._session: _Session | None = None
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
            self._session = _Session(self._url, namespace=namespace, ca_file=self._ca_file, redactor=self._redactor)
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
        self._invalidated_at = -RETRY_S
        self._flight = SingleFlight(self._refresh)

    async def fields(self) -> dict[str, Any]:
        if time.monotonic() >= self._stale_at:
            await self._flight.join(patience_s=None if self._fields is None else PATIENCE_S)
        if self._fields is None:
            raise SecretError(self._problem)
        return self._fields

    def invalidate(self) -> None:
        if (now := time.monotonic()) >= self._invalidated_at + RETRY_S:
            self._stale_at, self._invalidated_at = 0.0, now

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

    def invalidate(self) -> None:
        self._entry.invalidate()

    async def _fetch(self) -> str:
        fields = await self._entry.fields()
        if self._field not in fields:
            raise SecretError(f"{self.source} names a field that the secret lacks. {suggest(self._field, fields)}")
        value = fields[self._field]
        if type(value) not in (str, int) or not (text := str(value).strip()):
            raise SecretError(f"{self.source} is empty, or is not text. Store the secret there as a string.")
        return text


class VaultDownError(SecretError):
    """Vault gave no verdict: it is unreachable, sealed or busy."""


class _Session:
    """A signed-in Vault client. hvac blocks, so all of it runs on one thread, which also orders the sign-ins."""

    def __init__(self, url: str, *, namespace: str | None, ca_file: str | None, redactor: Redactor) -> None:
        hvac = import_extra("hvac", extra="vault")
        self._url = url
        self._errors = hvac.exceptions
        # An empty `verify` would switch the check off. A redirect would carry the token to wherever it points.
        verify = ca_file or os.environ.get("VAULT_CACERT") or None
        self._client = hvac.Client(
            url, token="", namespace=namespace, verify=verify, timeout=TIMEOUT_S, allow_redirects=False
        )
        self._redactor = redactor
        self._thread = ThreadPoolExecutor(1, "seamreach-vault")
        self._timer: threading.Timer | None = None
        self._signed_in_with: dict[str, str] | None = None
        self._down: tuple[float, str] = (0.0, "")

    async def read(self, mount: str, path: str, credential: dict[str, str]) -> dict[str, Any]:
        """The fields of a KV v2 secret. `credential` is a `token`, or the arguments of an AppRole login."""
        return await asyncio.wrap_future(self._thread.submit(self._read, mount, path, credential))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._timer:
            self._timer.cancel()
        self._client.adapter.close()

    def _read(self, mount: str, path: str, credential: dict[str, str]) -> dict[str, Any]:
        if time.monotonic() < self._down[0]:  # or each of many secrets would wait out its own timeout
            raise VaultDownError(self._down[1])
        try:
            return self._read_signed_in(mount, path, credential)
        except self._errors.InvalidPath:
            raise SecretError(
                f"Vault has no secret at {mount}/{path}. Check the path, and that {mount} is a KV version 2 mount."
            ) from None
        except (self._errors.Forbidden, self._errors.Unauthorized, self._errors.InvalidRequest):
            raise SecretError(
                f"Vault refused to give {mount}/{path}. Check the {'token' if 'token' in credential else 'AppRole'}, "
                f"and that its policy may read {mount}/data/{path}."
            ) from None
        except (self._errors.VaultError, OSError, TypeError, KeyError, ValueError) as error:
            problem = f"Vault at {self._url} {_why_down(error)}"
            self._down = time.monotonic() + RETRY_S, problem
            raise VaultDownError(problem) from None

    def _read_signed_in(self, mount: str, path: str, credential: dict[str, str]) -> dict[str, Any]:
        def fields() -> dict[str, Any]:
            kv = self._client.secrets.kv.v2
            return dict(kv.read_secret_version(path, mount_point=mount, raise_on_deleted_version=True)["data"]["data"])

        if credential == self._signed_in_with:
            with suppress(self._errors.Forbidden):
                return fields()
            if self._client.is_authenticated():  # the path is forbidden, and a new token would not help
                raise self._errors.Forbidden
        self._sign_in(credential)
        return fields()

    def _sign_in(self, credential: dict[str, str]) -> None:
        self._signed_in_with = None
        if "token" in credential:
            self._client.token = credential["token"]
            self._renew()
        else:
            self._client.token = ""
            self._keep(self._client.auth.approle.login(**credential)["auth"])
        self._signed_in_with = credential

    def _renew(self) -> None:
        try:
            self._keep(self._client.auth.token.renew_self()["auth"])
        except (self._errors.Forbidden, self._errors.InvalidRequest):
            pass  # it needs no renewal, or is past it: the next read finds out which
        except (self._errors.VaultError, OSError, TypeError, KeyError) as error:
            _logger.debug("the Vault token was not renewed: %s", type(error).__name__)
            self._renew_in(RETRY_S * 5)

    def _keep(self, auth: dict[str, Any]) -> None:
        self._redactor.add(auth["client_token"], owner="the Vault token")
        if auth["renewable"] and auth["lease_duration"]:
            self._renew_in(auth["lease_duration"] / 2)

    def _renew_in(self, seconds: float) -> None:
        # By a timer, as a token must also outlive a quiet night. It must not keep a forgotten session alive.
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(seconds, _submit, (self._thread, weakref.WeakMethod(self._renew)))
        self._timer.daemon = True
        self._timer.start()


def _why_down(error: Exception) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in str(error) or "CA certificate bundle" in str(error):
        return "has a certificate that is not trusted. Give its authority's PEM file as vault.ca_file or VAULT_CACERT."
    return f"is not available ({type(error).__name__}). Check that it is up and unsealed."


def _submit(thread: ThreadPoolExecutor, method: Callable[[], Callable[[], None] | None]) -> None:
    if work := method():
        with suppress(RuntimeError):  # the session has closed
            thread.submit(work)
