"""Loopback ports for tests."""

import os
import socket
from contextlib import suppress
from itertools import cycle, islice

# Below the range from which the system picks, or it could give the same port to the next socket that asks for any.
# Each process starts at its own place.
_PORTS = islice(cycle(range(12_000, 32_000)), os.getpid() * 3_001 % 20_000, None)


def free_port():
    """A port that nothing listens on: one to start a server on, or to stand for an unreachable host."""
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port
