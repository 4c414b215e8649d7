"""The socket that the gateway serves on."""

import errno
import os
import socket
from contextlib import suppress

from seamreach.core.errors import SeamreachError

BACKLOG = 4096


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=BACKLOG
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"port {port} on {host} is in use. Stop what is using it, or choose another with --port."
        else:
            reason = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "the host is not known"
            problem = f"cannot listen on {host}:{port}: {reason}. Check --host and --port."
        raise SeamreachError(problem) from None
    # Connections inherit this. asyncio's own loop would not set it, as this socket names no protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def close_taking_queued(listener: socket.socket) -> list[socket.socket]:
    """Closes it, and gives the connections that were waiting to be accepted, which closing alone would reset."""
    queued: list[socket.socket] = []
    with listener, suppress(OSError):
        listener.setblocking(False)
        while len(queued) < BACKLOG:
            queued.append(listener.accept()[0])
    return queued


def url_of(listener: socket.socket, host: str | None = None) -> str:
    bound, port, *_ = listener.getsockname()
    host = host or bound
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
