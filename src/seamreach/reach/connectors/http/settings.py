"""The keys of a connector of `type: http`."""

from typing import Any

from msgspec import field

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


class HttpSettings(ConnectorSettings, frozen=True, kw_only=True):
    base_url: str
    redirect_origins: list[str] = field(default_factory=list)
    actions: dict[str, HttpActionSettings] = field(default_factory=dict)
