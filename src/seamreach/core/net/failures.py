"""Translates aiohttp's exceptions, once, into the two facts that callers need: was it sent, and did it time out."""

import os

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from seamreach.core.errors import SeamreachError
from seamreach.core.net.addresses import AddressRefused

READ_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)
"""What reading a response's body can raise. Pass it to `interrupted`."""


class NetworkError(SeamreachError):
    """An exchange broke. The message names the host, but never the path or query, which may hold a secret."""

    def __init__(self, message: str, *, sent: bool, timed_out: bool = False) -> None:
        super().__init__(message)
        self.sent = sent
        """False only where no byte of the request can have reached the server."""
        self.timed_out = timed_out


class GuardError(NetworkError):
    """The client's `AddressGuard` refused every address of the host."""


def not_connected(error: Exception, url: URL) -> NetworkError:
    """For an exception from before there was a connection."""
    if isinstance(error, aiohttp.InvalidURL):
        return NetworkError("the address is not an http:// or https:// URL with a host", sent=False)
    if isinstance(error, TimeoutError):
        return NetworkError(f"connecting to {url.origin()} timed out", sent=False, timed_out=True)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return NetworkError(f"the proxy refused to connect to {url.origin()} (HTTP {error.status})", sent=False)
    if not isinstance(error, aiohttp.ClientConnectorError):
        return NetworkError(f"cannot connect to {url.origin()}: the connection broke while it was set up", sent=False)
    if isinstance(error.__cause__, AddressRefused):
        return GuardError(f"{url.origin()} is refused: {error.strerror}", sent=False)
    return NetworkError(f"cannot connect to {url.origin()}: {_connect_reason(error)}", sent=False)


def interrupted(error: Exception, url: URL) -> NetworkError:
    if isinstance(error, aiohttp.ClientResponseError | HttpProcessingError):
        return NetworkError(f"{url.origin()} sent an answer that is not valid HTTP", sent=True)
    return NetworkError(f"the connection to {url.origin()} broke before the answer was complete", sent=True)


def _connect_reason(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "it failed verification")
        return f"its certificate is not trusted ({reason}). For a private CA, set SSL_CERT_FILE"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed; the server may speak plain http://"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name does not resolve"
    reason = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no connection"
    return f"{reason}, at the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else reason
