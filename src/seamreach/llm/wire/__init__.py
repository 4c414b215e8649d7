"""Wire protocols, without I/O: a request to bytes, and bytes to chunks.

Each protocol is a package with the same modules:

- `request` writes what we send to a provider, and `response` reads that provider's answer into chunks.
- `incoming` reads what a gateway's client sends us, and `outgoing` writes chunks as that client's answer.
- `relay` passes a provider's own events to a client of the same protocol.
- `protocol` names these for the router, and says what each family of models takes.

A translated call goes through one protocol's `incoming`, another's `request` and `response`, and the first one's
`outgoing`. The modules beside the packages hold what several protocols share.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from seamreach.core.errors import ConfigError, KeyPath, import_named, suggest

if TYPE_CHECKING:
    from seamreach.llm.provider_request import ProviderRequest
    from seamreach.llm.wire.decoder import Decoder

ENTRY_POINTS = "seamreach.protocols"
_BUILT_IN = {
    "openai-chat": "seamreach.llm.wire.openai_chat.protocol:PROTOCOL",
    "openai-responses": "seamreach.llm.wire.openai_responses.protocol:PROTOCOL",
    "anthropic": "seamreach.llm.wire.anthropic.protocol:PROTOCOL",
    "gemini": "seamreach.llm.wire.gemini.protocol:PROTOCOL",
    "bedrock": "seamreach.llm.wire.bedrock.protocol:PROTOCOL",
}

Rules = Sequence[tuple[str, Mapping[str, Any]]]
"""`Dialect` fields for the models whose id or `family_name` matches one of some patterns, with spaces between.

Later rules win.
"""


@dataclass(frozen=True, kw_only=True)
class WireProtocol:
    """How to call the providers of one protocol: its path, its encoder and decoder, and its models' dialects."""

    name: str
    path: str
    """What follows the base URL. `{model}` is filled in."""
    encode: Callable[["ProviderRequest"], dict[str, Any]]
    decoder: type["Decoder"]
    key_header: str = "Authorization"
    headers: Mapping[str, str] = field(default_factory=dict)
    rules: Rules = ()


def find_protocol(name: str, path: KeyPath = ()) -> WireProtocol:
    """By a built-in's name, an entry point's, or `module:attribute`."""
    known = _BUILT_IN if name in _BUILT_IN else _BUILT_IN | _installed()
    if name not in known and ":" not in name:
        raise ConfigError(f'"{name}" is not a known protocol. {suggest(name, known)}', path)
    protocol = import_named(known.get(name, name), path)
    if not isinstance(protocol, WireProtocol):
        raise ConfigError(f'"{name}" is not a WireProtocol.', path)
    return protocol


def is_protocol(name: str) -> bool:
    return name in _BUILT_IN or name in _installed()


@cache
def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
