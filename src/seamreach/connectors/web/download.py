"""Fetches a URL that an agent chose. Each redirect is a new request through the same guarded client."""

import socket
from contextlib import suppress
from dataclasses import dataclass

from yarl import URL

from seamreach.connector_api import Context, ReachError
from seamreach.core.net import GuardError, HttpClient, NetworkError, Response, read_at_most, retry_after_ms

MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_TEXT_TYPES = ("text/", "xml", "json", "application/octet-stream")  # the last also stands for no type at all


@dataclass(frozen=True, slots=True)
class Download:
    """A fetched document, with the URL that it had after redirects."""

    url: str
    content_type: str
    charset: str | None
    body: bytes
    is_framed: bool
    """Whether HTTP marked the body's end. If not, a connection that closes early looks like that end."""


def web_url(text: str, *, base: URL | None = None) -> URL:
    """Raises `ValueError` unless it is an http or https URL."""
    url = base.join(URL(text.strip())) if base else URL(text.strip())
    if url.scheme not in ("http", "https") or not url.raw_host or url.user or url.password:
        raise ValueError("url must start with http:// or https://, and hold no user name or password")
    with suppress(OSError):  # as in browsers, 2130706433 and 0x7f.1 are addresses, and not names
        url = url.with_host(socket.inet_ntoa(socket.inet_aton(url.raw_host)))
    return url.with_fragment(None)


async def download(
    client: HttpClient, url: URL, *, accept: str, max_bytes: int, context: Context | None = None
) -> Download:
    try:
        for _ in range(MAX_REDIRECTS + 1):
            response = await client.send("GET", url, headers={"Accept": accept})
            try:
                if context:
                    context.upstream_status = response.status
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return await _read(response, url, max_bytes)
            finally:
                response.close()
            try:
                url = web_url(response.headers["Location"], base=url)
            except ValueError:
                raise ReachError("upstream_rejected", f"{url.host} redirected to something that is no page.") from None
    except GuardError as error:
        fix = "Use a public address, or ask an operator to list it in allow_private."
        raise ReachError("policy_violation", f"{error}. {fix}") from None
    except NetworkError as error:
        raise ReachError("upstream_failed", f"The fetch failed: {error}.", retryable=True) from None
    raise ReachError("upstream_failed", f"{url.host} redirected more than {MAX_REDIRECTS} times.")


async def _read(response: Response, url: URL, max_bytes: int) -> Download:
    if not 200 <= (status := response.status) < 300:
        raise ReachError(
            "upstream_rejected" if 400 <= status < 500 else "upstream_failed",
            f"{url.host} answered with HTTP {status}.",
            retryable=status >= 500 or status in (408, 429),
            retry_after_ms=retry_after_ms(response.headers),
        )
    if not any(kind in response.content_type for kind in _TEXT_TYPES) or "openxml" in response.content_type:
        raise ReachError(
            "upstream_rejected", f"That address holds {response.content_type[:100]}, which is no page or feed."
        )
    body, whole = await read_at_most(response, max_bytes)
    if not whole:
        raise ReachError("too_large", f"That address holds over {max_bytes} bytes, the connector's max_download_bytes.")
    return Download(str(url), response.content_type, response.charset, body, not response.ended_by_close)
