"""The credentials that a connector presents to its system."""

from seamreach.errors import ConfigError, KeyPath
from seamreach.net import is_header_value
from seamreach.reach.settings import IdentitySettings
from seamreach.secrets import SecretError, Secrets


class Identity:
    def __init__(self, name: str, settings: IdentitySettings, secrets: Secrets, path: KeyPath) -> None:
        self.name = name
        self._path = (*path, "bearer")
        self._token = secrets.resolve(settings.bearer, self._path)

    async def token(self) -> str:
        """Read for each call, so that it can be rotated. Raises `SecretError`."""
        token = await self._token.read()
        if not token or not is_header_value(token):
            raise SecretError(f"the token from {self._token.source} must be one line of text, and not empty.")
        return token

    async def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {await self.token()}"}

    async def load(self, *, strict: bool) -> None:
        """Reads the secret once, so that it is redacted even from the results of other identities."""
        try:
            await self.token()
        except SecretError as error:
            if strict:
                raise ConfigError(str(error), self._path) from None
