"""An identity, as the config writes it: exactly one scheme."""

import re
from typing import Literal

from msgspec import field

from seamreach.core.config import Section
from seamreach.core.errors import ConfigError

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class BasicSettings(Section, frozen=True):
    username: str
    password: str = ""


class QuerySettings(Section, frozen=True):
    name: str
    value: str


class HeaderSettings(QuerySettings, frozen=True):
    prefix: str = ""

    def __post_init__(self) -> None:
        if not HEADER_NAME.fullmatch(self.name):
            raise ConfigError("write only the header's name, such as X-Api-Key.", ("name",))


class HmacSettings(Section, frozen=True):
    access_key: str
    secret_key: str


class SigV4Settings(HmacSettings, frozen=True):
    region: str
    service: str
    session_token: str | None = None


class OAuth2Settings(Section, frozen=True):
    token_url: str
    client_id: str
    client_secret: str
    scope: list[str] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)
    """More fields of the token request, such as `audience` or `resource`."""
    client_auth: Literal["basic", "basic_unencoded", "body"] = "basic"
    """`basic` form-encodes the id and the secret first, as the standard says. Some servers do not decode them."""


class IdentitySettings(Section, frozen=True):
    bearer: str | None = None
    basic: BasicSettings | None = None
    header: HeaderSettings | None = None
    query: QuerySettings | None = None
    hmac: HmacSettings | None = None
    sigv4: SigV4Settings | None = None
    oauth2: OAuth2Settings | None = None

    def __post_init__(self) -> None:
        if sum(getattr(self, scheme) is not None for scheme in self.__struct_fields__) != 1:
            raise ConfigError(f"give an identity exactly one of: {', '.join(self.__struct_fields__)}.")

    @property
    def scheme(self) -> str:
        return next(scheme for scheme in self.__struct_fields__ if getattr(self, scheme) is not None)
