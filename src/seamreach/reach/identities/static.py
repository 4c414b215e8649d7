"""Credentials that are sent as they are: a bearer token, a user name and password, or a key in a header or query."""

from base64 import b64encode
from urllib.parse import quote, unquote_plus

from yarl import URL

from seamreach.core.errors import KeyPath
from seamreach.core.secrets import SecretError, is_reference
from seamreach.reach.identities.scheme import Scheme
from seamreach.reach.identities.settings import BasicSettings, HeaderSettings, QuerySettings
from seamreach.reach.resources import Resources


class _InHeader(Scheme):
    _name = "Authorization"
    _prefix = ""
    _header = ""

    def adopt(self, values: list[str]) -> None:
        super().adopt(values)
        self._header = self._prefix + values[0]

    async def authorize(self, method: str, url: URL, headers: dict[str, str], body: bytes | None) -> URL:
        await self.values()
        headers[self._name] = self._header
        return url

    async def renew(self, sent: dict[str, str]) -> bool:
        await self.reread()
        return sent.get(self._name) != self._header


class Bearer(_InHeader):
    _prefix = "Bearer "

    def __init__(self, token: str, resources: Resources, path: KeyPath) -> None:
        super().__init__(resources, path, (None, token))


class Header(_InHeader):
    def __init__(self, settings: HeaderSettings, resources: Resources, path: KeyPath) -> None:
        super().__init__(resources, path, ("value", settings.value))
        self._name, self._prefix = settings.name, settings.prefix


class Basic(_InHeader):
    def __init__(self, settings: BasicSettings, resources: Resources, path: KeyPath) -> None:
        # A user name that is written out is no secret, and hiding it would garble results. With no password it is
        # the key itself, as many APIs have it.
        self._plain = settings.username if settings.password and not is_reference(settings.username) else None
        username = settings.username if self._plain is None else None
        super().__init__(resources, path, ("username", username), ("password", settings.password))

    async def login(self) -> tuple[str, str]:
        return self._pair(await self.values())

    def adopt(self, values: list[str]) -> None:
        encoded = b64encode(":".join(self._pair(values)).encode(errors="surrogateescape")).decode()
        self._redactor.add(encoded, owner=self._path)  # a weak password does not stand alone in this
        self._header = f"Basic {encoded}"

    def _pair(self, values: list[str]) -> tuple[str, str]:
        username = values[0] if self._plain is None else self._plain
        if ":" in username:
            raise SecretError("a user name cannot hold a colon. Give the password as `password`.")
        return username, values[-1]


class Query(Scheme):
    def __init__(self, settings: QuerySettings, resources: Resources, path: KeyPath) -> None:
        super().__init__(resources, path, ("value", settings.value))
        self._name = settings.name

    async def authorize(self, method: str, url: URL, headers: dict[str, str], body: bytes | None) -> URL:
        [value] = await self.values()
        # An agent's parameter of the same name must not stand in for the key.
        pairs = url.raw_query_string.split("&")
        kept = [pair for pair in pairs if pair and unquote_plus(pair.partition("=")[0]) != self._name]
        return with_raw_query(url, "&".join([*kept, f"{quote(self._name, safe='')}={quote(value, safe='')}"]))


def with_raw_query(url: URL, query: str) -> URL:
    return URL.build(
        scheme=url.scheme, authority=url.raw_authority, path=url.raw_path, query_string=query, encoded=True
    )
