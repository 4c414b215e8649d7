"""Verified TLS to PostgreSQL, for the store and the SQL connector. asyncpg would accept any certificate, or none."""

import os
import re
import ssl
from urllib.parse import parse_qsl, unquote, urlsplit

from seamreach.core.config.values import is_local
from seamreach.core.net.tls import client_tls

_PORT = re.compile(r":\d*\Z")


def needs_verifying(url: str) -> bool:
    """Whether any of its servers may be on another machine, and nobody has chosen an `sslmode`."""
    if _option(url, "sslmode"):
        return False
    hosts = unquote(urlsplit(url).netloc.rpartition("@")[2]) or _option(url, "host")
    if not hosts:
        return bool(_option(url, "service"))  # its hosts are in another file
    return not all(is_local(_PORT.sub("", host).strip("[]")) for host in hosts.split(","))


def verifying(url: str, *, ca_file: str | None = None) -> ssl.SSLContext:
    """A TLS context with the URL's certificates, which asyncpg ignores once it is given one. Raises `OSError`."""
    roots = ca_file or _option(url, "sslrootcert")
    return client_tls(
        None if roots == "system" else roots,
        _option(url, "sslcert"),
        _option(url, "sslkey"),
        key_password=_option(url, "sslpassword"),
        crl_file=_option(url, "sslcrl"),
    )


def _option(url: str, name: str) -> str | None:
    """As libpq finds it: in the URL, or else in the environment."""
    return dict(parse_qsl(urlsplit(url).query)).get(name) or os.environ.get(f"PG{name.upper()}") or None
