"""The credentials that a connector presents to its system."""

from yarl import URL

from seamreach.errors import ConfigError, KeyPath
from seamreach.net import is_header_value
from seamreach.reach.identities.settings import IdentitySettings
from seamreach.reach.resources import Resources
from seamreach.secrets import SecretError


class Identity:
    def __init__(self, name: str, settings: IdentitySettings, resources: Resources, path: KeyPath) -> None:
        self.name = name
        self._path = (*path, "bearer")
        self._token = resources.secrets.resolve(settings.bearer, self._path)

    async def token(self) -> str:
        """Read for each call, so that it can be rotated. Raises `SecretError`."""
        token = await self._token.read()
        if not token or not is_header_value(token):
            raise SecretError(f"the token from {self._token.source} must be one line of text, and not empty.")
        return token

    async def authorize(self, method: str, url: URL, headers: dict[str, str], body: bytes | None) -> URL:
        """Adds the credential to `headers`, or to the URL that it returns. Call it afresh for every request."""
        headers["Authorization"] = f"Bearer {await self.token()}"
        return url

    async def renew(self, sent: dict[str, str]) -> bool:
        """The system refused a request with these headers. Returns whether there is now another credential."""
        return False

    async def load(self, *, strict: bool) -> None:
        """Reads the secret once, so that it is redacted even from the results of other identities."""
        try:
            await self.token()
        except SecretError as error:
            if strict:
                raise ConfigError(str(error), self._path) from None
