"""What the drivers of database servers share: the address, TLS, logins, and cleaning up after a deadline."""

import asyncio
import logging
import re
import ssl
from collections.abc import Coroutine
from typing import Any

from yarl import URL

from seamreach.connector_api import BaseConnector, Identity, ReachError
from seamreach.connectors.logins import require_logins
from seamreach.connectors.sql.driver import failed
from seamreach.core.config.values import is_local
from seamreach.core.errors import ConfigError
from seamreach.core.net.tls import client_tls
from seamreach.core.secrets import SecretError

Login = tuple[str | None, str | None]

# The server's own limit is a little past the deadline. It ends a statement whose gateway has died.
MARGIN_S = 1.0
STOP_WAIT_S = 0.25
STOP_LIMIT_S = 10.0
TLS_OPTIONS = {"tls", "ca"}
_NOT_TLS = re.compile("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE|rejected SSL upgrade")

_logger = logging.getLogger("seamreach.reach")


class Server:
    """The base of the drivers that reach their database over a network."""

    has_own_options = False
    """Whether the URL may hold options for the driver."""

    def __init__(self, url: str, connector: BaseConnector) -> None:
        self.name = connector.name
        self._place = (*connector.path, "url")
        try:
            self.url = URL(url)
        except ValueError:
            advice = "Percent-encode any / ? # or @ in a password."
            raise ConfigError(f"expected scheme://user:password@host:port/database. {advice}", self._place) from None
        if self.url.password:
            connector.resources.secrets.redactor.add(self.url.password)
        require_logins(connector)
        options = self.url.query
        if options.get("tls", "true") not in ("true", "false") or ("ca" in options and options.get("tls") == "false"):
            raise ConfigError("write tls=true, tls=false, or ca=FILE for a private authority.", self._place)
        if not self.has_own_options and options.keys() - TLS_OPTIONS:
            raise ConfigError("the URL's only options are tls=true, tls=false and ca=FILE.", self._place)
        self.authority = str(connector.resources.folder / options["ca"]) if "ca" in options else None
        self.tls = self._choose_tls()
        self._stopping: set[asyncio.Task[None]] = set()

    async def login(self, identity: Identity | None) -> Login:
        try:
            return await identity.login() if identity else (self.url.user, self.url.password)
        except SecretError as error:
            raise failed(self.name, error, retryable=False) from None

    def broke(self, error: BaseException) -> ReachError:
        """For a connection that could not be made, or was lost."""
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            fix = "For a private authority, an operator can add ?ca=FILE to its url"
            return failed(self.name, f"its certificate is not trusted ({cause}). {fix}", retryable=False)
        if self.tls and _NOT_TLS.search(str(cause or error)):
            fix = "An operator can turn it on there, or add ?tls=false to its url"
            return failed(self.name, f"it does not offer TLS. {fix}", retryable=False)
        return failed(self.name, error, retryable=True)

    async def stop(self, stopping: Coroutine[Any, Any, None]) -> None:
        """Waits a moment, so that the statement is gone when the caller hears. A slow server does not hold the call."""
        task = asyncio.create_task(self._stop(stopping))
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)
        await asyncio.wait([task], timeout=STOP_WAIT_S)

    async def aclose(self) -> None:
        await asyncio.gather(*self._stopping)

    def needs_verifying(self) -> bool:
        """Where the URL has neither `tls` nor `ca`."""
        return not is_local(self.url.host or "localhost")

    def verifying(self) -> ssl.SSLContext:
        return client_tls(self.authority)

    def _choose_tls(self) -> ssl.SSLContext | None:
        """Unless the URL says otherwise, no password leaves this machine before the server has proved who it is."""
        options = self.url.query
        is_wanted = options["tls"] == "true" if "tls" in options else "ca" in options or self.needs_verifying()
        try:
            return self.verifying() if is_wanted else None
        except OSError as error:
            raise ConfigError(f"a certificate that it names cannot be read: {error}.", self._place) from None

    async def _stop(self, stopping: Coroutine[Any, Any, None]) -> None:
        try:
            await asyncio.wait_for(stopping, STOP_LIMIT_S)
        except Exception as error:
            _logger.warning("%s did not confirm that a statement has stopped: %r", self.name, error)
