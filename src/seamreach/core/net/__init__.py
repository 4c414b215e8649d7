"""The HTTP client that both halves share, and the HTTP rules that both need.

The client's names load on first use: aiohttp takes longer to import than a local command takes to run.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from seamreach.core.net.fields import base_url, is_header_value, retry_after_ms

if TYPE_CHECKING:
    from seamreach.core.net.addresses import AddressGuard
    from seamreach.core.net.client import HttpClient, read_at_most
    from seamreach.core.net.exchange import Response
    from seamreach.core.net.failures import READ_ERRORS, GuardError, NetworkError, interrupted
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for part in ("failures", "addresses", "exchange", "client"):
                if hasattr(module := import_module(f"{__name__}.{part}"), name):
                    value = globals()[name] = getattr(module, name)
                    return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "READ_ERRORS",
    "AddressGuard",
    "GuardError",
    "HttpClient",
    "NetworkError",
    "Response",
    "base_url",
    "interrupted",
    "is_header_value",
    "read_at_most",
    "retry_after_ms",
]
