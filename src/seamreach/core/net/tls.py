"""Builds the TLS settings of every outgoing connection: to HTTP servers, databases, brokers and mail servers."""

import ssl
from pathlib import Path


def client_tls(
    ca_file: str | None = None,
    cert_file: str | None = None,
    key_file: str | None = None,
    *,
    key_password: str | None = None,
    crl_file: str | None = None,
    folder: Path = Path(),
) -> ssl.SSLContext:
    """A context that checks the server's certificate and name. Raises `OSError` if a PEM file cannot be used.

    It trusts the authorities in `ca_file`, or else the system's, and refuses what `crl_file` revokes. It shows the
    client certificate in `cert_file`, whose key is in `key_file` or in the same file. Paths start from `folder`.
    """
    context = ssl.create_default_context(cafile=folder / ca_file if ca_file else None)
    if crl_file:
        context.load_verify_locations(folder / crl_file)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if cert_file:  # given no password at all, OpenSSL would ask for one on the terminal
        context.load_cert_chain(folder / cert_file, folder / key_file if key_file else None, key_password or "")
    return context
