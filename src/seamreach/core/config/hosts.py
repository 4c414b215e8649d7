"""The hosts that are this machine: a password may go to them without TLS, and their pages may call `/mcp`."""

LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def is_local(host: str) -> bool:
    """A path is the folder of a Unix socket."""
    return host.lower() in LOCAL_HOSTS or host.startswith("/")
