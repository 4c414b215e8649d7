"""Which hosts a password may go to without TLS, unless the config says otherwise."""

LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def is_local(host: str) -> bool:
    """A path is the folder of a Unix socket."""
    return host.lower() in LOCAL_HOSTS or host.startswith("/")
