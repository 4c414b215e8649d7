"""Which headers an action may set: none that holds a credential, routes or frames the request, or is the gateway's."""

import re
from collections.abc import Iterable

from seamreach.connector_api import HEADER_NAME
from seamreach.connectors.http.settings import HttpActionSettings, HttpSettings
from seamreach.core.errors import ConfigError, KeyPath
from seamreach.core.net import is_header_value
from seamreach.core.secrets import is_reference

_HMAC = ("X-Access-Key", "X-Timestamp", "X-Nonce", "X-Signature")
_RESERVED = re.compile(
    r"authorization|cookie|proxy-.*|signature(-input)?|x-amz-(date|security-token|content-sha256)"
    r"|host|forwarded|x-forwarded-.*|x-(host|real-ip|original-url|rewrite-url|(http-)?method(-override)?)"
    r"|connection|keep-alive|upgrade|te|trailer|expect|transfer-encoding|accept-encoding|content-(type|length|encoding)"
    r"|x-agent-reach-.*|x-request-id|x-trace-id|traceparent"
)


def _folded(name: str) -> str:
    """Many servers read `X_Api_Key` as `X-Api-Key`."""
    return name.lower().replace("_", "-")


def own_headers(connector: HttpSettings) -> list[str]:
    """What this connector and its identities set, beyond the headers that are always reserved."""
    names = [connector.idempotency_header]
    for identity in connector.identities.values():
        names += [identity.header.name] if identity.header else _HMAC if identity.hmac else []
    return names


def is_reserved(name: str, taken: Iterable[str]) -> bool:
    return _RESERVED.fullmatch(_folded(name)) is not None or _folded(name) in map(_folded, taken)


def check_headers(action: HttpActionSettings, connector: HttpSettings, path: KeyPath) -> None:
    """The fixed ones, and those that `send` fills. `path` is the action's."""
    taken, fixed = own_headers(connector), connector.headers | action.headers
    for name, value in fixed.items():
        where = (*(path if name in action.headers else path[:-2]), "headers", name)
        _check_name(name, taken, where)
        if not is_header_value(value):
            raise ConfigError("a header's value is one line of text.", where)
        if is_reference(value):
            fix = f"Use an identity: header: {{name: {name}, value: …}}."
            raise ConfigError(f"this would be sent as it is written. {fix}", where)
    taken += fixed
    for name, placement in action.send.items():
        if placement.place == "header":
            _check_name(placement.name or name, taken, (*path, "send", name))
            taken.append(placement.name or name)


def _check_name(name: str, taken: Iterable[str], path: KeyPath) -> None:
    if not HEADER_NAME.fullmatch(name):
        raise ConfigError(f'"{name}" is not the name of a header. Write one such as X-Region.', path)
    if is_reserved(name, taken):
        raise ConfigError(f"the header {name} is set by the gateway, an identity or `headers`. Remove this.", path)
