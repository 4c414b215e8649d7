"""Loopback ports for tests."""

import socket


def free_port():
    """A port that nothing listens on: one to start a server on, or to stand for an unreachable host."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
