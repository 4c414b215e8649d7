"""What every way of presenting a credential has in common."""

import math
import time

from yarl import URL

from seamreach.core.errors import KeyPath
from seamreach.core.net import is_header_value
from seamreach.core.secrets import Secret, SecretError
from seamreach.reach.resources import Resources

# A request that is refused this soon after a rotation may have left before it.
JUST_ROTATED_S = 10.0


class Scheme:
    def __init__(self, resources: Resources, path: KeyPath, *references: tuple[str | None, str | None]) -> None:
        """Each of `references` is a key below `path` (or None, for `path` itself) and the secret that it names."""
        self._redactor = resources.secrets.redactor
        self._path = path
        self.secrets: dict[KeyPath, Secret] = {}
        for key, reference in references:
            if reference is not None:
                place = (*path, key) if key else path
                self.secrets[place] = resources.secrets.resolve(reference, place)
        self._values: list[str] = []
        self._rotated_at = -math.inf

    async def values(self) -> list[str]:
        """The secrets as they are now, in order. Raises `SecretError`."""
        values = [await secret.read() for secret in self.secrets.values()]
        if values != self._values:
            self.adopt(values)
            self._rotated_at = time.monotonic() if self._values else -math.inf
            self._values = values
        return values

    def adopt(self, values: list[str]) -> None:
        """Checks new values, and prepares whatever is made from them."""
        for secret, value in zip(self.secrets.values(), values, strict=True):
            if not value or not is_header_value(value):
                raise SecretError(f"the value from {secret.source} must be one line of text, and not empty.")

    async def authorize(self, method: str, url: URL, headers: dict[str, str], body: bytes | None) -> URL:
        raise NotImplementedError

    async def renew(self, sent: dict[str, str]) -> bool:
        await self.reread()
        return time.monotonic() < self._rotated_at + JUST_ROTATED_S

    async def reread(self) -> None:
        for secret in self.secrets.values():
            secret.doubt()
        await self.values()
