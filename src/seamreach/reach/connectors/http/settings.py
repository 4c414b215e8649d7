"""The keys of a connector of `type: http`."""

import re
from typing import Annotated, Any

from msgspec import Meta, field

from seamreach.config import Section
from seamreach.errors import ConfigError, suggest
from seamreach.reach.settings import ActionSettings, ConnectorSettings

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")


class HttpActionSettings(ActionSettings, frozen=True, kw_only=True):
    method: str = "GET"
    path: str
    body: Any = None
    encode_slashes: bool = False

    def __post_init__(self) -> None:
        method = self.method.upper()
        if method not in METHODS:
            raise ConfigError(f'"{self.method}" is not an HTTP method. {suggest(method, METHODS)}', ("method",))
        if "://" in self.path.partition("?")[0] or "#" in self.path:
            raise ConfigError("give only what follows base_url, such as /contacts/{id}, with no #.", ("path",))
        if self.body is not None and method in ("GET", "HEAD"):
            raise ConfigError(f"a {method} request has no body. Set `method: POST`, or remove this.", ("body",))


class InstanceSettings(Section, frozen=True):
    url: str
    weight: Annotated[float, Meta(ge=0)] = 1.0


class HttpSettings(ConnectorSettings, frozen=True, kw_only=True):
    base_url: list[str | InstanceSettings]
    idempotency_header: str = "Idempotency-Key"
    """Carries a key with every call that is not a read. An empty name sends none."""
    redirect_origins: list[str] = field(default_factory=list)
    actions: dict[str, HttpActionSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.base_url:
            raise ConfigError("give a URL, or a list of them.", ("base_url",))
        if not re.fullmatch(r"[\w-]*", self.idempotency_header, re.ASCII):
            raise ConfigError("a header's name has only letters, digits and hyphens.", ("idempotency_header",))
