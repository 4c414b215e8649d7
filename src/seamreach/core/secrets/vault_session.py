"""A signed-in Vault client. hvac blocks, so all of it runs on one thread, which also makes one sign-in at a time."""

import asyncio
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from seamreach.core.errors import import_extra
from seamreach.core.secrets.redaction import Redactor
from seamreach.core.secrets.secret import SecretError

TIMEOUT_S = 5
RETRY_S = 1.0

_logger = logging.getLogger("seamreach.secrets")


class VaultDownError(SecretError):
    """Vault gave no verdict: it is unreachable, sealed or busy."""


class VaultSession:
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
