"""For an SDK's client that speaks only plain HTTP to loopback."""

import ssl

TRUSTS_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Give it as `verify`. Otherwise each client loads the system's certificates, which takes longer than most tests."""
