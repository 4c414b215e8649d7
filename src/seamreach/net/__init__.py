"""The HTTP client that both halves share, and the HTTP rules that both need."""

from seamreach.net.addresses import AddressGuard
from seamreach.net.client import HttpClient, read_at_most
from seamreach.net.exchange import Response
from seamreach.net.failures import READ_ERRORS, GuardError, NetworkError, interrupted
from seamreach.net.fields import base_url, is_header_value, retry_after_ms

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
