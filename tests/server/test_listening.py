import socket

import pytest

from seamreach.server.listening import close_taking_queued, listen


def test_closing_the_listener_resets_no_connection_that_waits_to_be_accepted():
    address = (listener := listen("127.0.0.1", 0)).getsockname()
    with socket.create_connection(address) as client:
        client.sendall(b"asked")
        [accepted] = close_taking_queued(listener)
        with accepted:
            assert accepted.recv(10) == b"asked"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
