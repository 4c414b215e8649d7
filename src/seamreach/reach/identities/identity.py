"""The credentials that a connector presents to its system."""

from collections.abc import Awaitable, Callable
from typing import Any

from yarl import URL

from seamreach.core.errors import ConfigError, KeyPath
from seamreach.core.secrets import SecretError
from seamreach.reach.identities.oauth import OAuth2
from seamreach.reach.identities.scheme import Scheme
from seamreach.reach.identities.settings import IdentitySettings
from seamreach.reach.identities.signing import Hmac, SigV4
from seamreach.reach.identities.static import Basic, Bearer, Header, Query
from seamreach.reach.resources import Resources

_SCHEMES: dict[str, Callable[[Any, Resources, KeyPath], Scheme]] = {
    "bearer": Bearer,
    "basic": Basic,
    "header": Header,
    "query": Query,
    "hmac": Hmac,
    "sigv4": SigV4,
    "oauth2": OAuth2,
}


class Identity:
    """Its secrets are read for each call, so that they can be rotated. One that cannot be raises `SecretError`."""

    def __init__(self, name: str, settings: IdentitySettings, resources: Resources, path: KeyPath) -> None:
        self.name = name
        self._path = (*path, settings.scheme)
        self._scheme = _SCHEMES[settings.scheme](getattr(settings, settings.scheme), resources, self._path)

    def authorize(self, method: str, url: URL, headers: dict[str, str], body: bytes | None) -> Awaitable[URL]:
        """Adds the credential to `headers`, or to the URL that it returns. Call it last, afresh for every request."""
        return self._scheme.authorize(method, url, headers, body)

    async def renew(self, sent: dict[str, str]) -> bool:
        """The system refused a request with these headers. Returns whether there is now another credential."""
        try:
            return await self._scheme.renew(sent)
        except SecretError:
            return False

    async def login(self) -> tuple[str, str]:
        """The user name and password, for a system that does not speak HTTP."""
        if not isinstance(self._scheme, Basic):
            raise SecretError(f'the identity "{self.name}" has no user name and password. Give it as `basic`.')
        return await self._scheme.login()

    async def load(self, *, strict: bool) -> None:
        """Reads the secrets once, so that they are redacted even from the results of other identities."""
        reads = [(path, secret.read) for path, secret in self._scheme.secrets.items()]
        for path, read in (*reads, (self._path, self._scheme.values)):
            try:
                await read()
            except SecretError as error:
                if strict:
                    raise ConfigError(str(error), path) from None
