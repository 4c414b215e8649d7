import asyncio
import gzip
import queue
import socket
import ssl
import threading
import time
import zlib
from contextlib import aclosing, contextmanager, suppress

import pytest
import trustme
import uvloop
from yarl import URL

from seamreach.core.net import HttpClient, NetworkError, read_at_most
from seamreach.core.net.tls import TlsSession
from tests.support.wire import CLOSE, END, RESET, STALL, Wire, head, piece, until, whole

LONG = b"one line of many\n" * 150_000
GZIPPED = gzip.compress(LONG, 1)


@pytest.fixture
async def http():
    async with aclosing(HttpClient()) as client:
        yield client


@pytest.fixture(scope="module")
def tls():
    authority = trustme.CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    return server, client


@pytest.mark.parametrize("is_secure", [False, True])
@pytest.mark.parametrize(
    "start, ending",
    [
        (head(), piece(b"so far") + b"not a length\r\n"),
        (head(headers={"content-encoding": "deflate"}), piece(zlib.compress(bytes(999))[:-6]) + END),
        (b"HTTP/1.0 200 OK\r\n\r\nso far", RESET),
    ],
    ids=["bad chunk", "cut deflate", "reset with no length"],
)
async def test_a_broken_body_fails_its_reader_at_once(http, tls, is_secure, start, ending):
    go = asyncio.Event()
    async with Wire([start, go, ending], tls=tls[0] if is_secure else None) as wire:
        response = await http.send("GET", URL(wire.url), headers={}, tls=tls[1])
        go.set()
        with pytest.raises(NetworkError):
            await asyncio.wait_for(read_at_most(response, 10_000), 10)
        response.close()


@pytest.mark.parametrize(
    "answer",
    [
        head(headers={"content-encoding": "gzip"}) + piece(GZIPPED) + END,
        b"HTTP/1.0 200 OK\r\ncontent-encoding: gzip\r\n\r\n" + GZIPPED,
    ],
    ids=["chunked", "no length"],
)
async def test_a_slow_reader_gets_all_that_came_before_tls_closed(http, tls, answer):
    async with Wire([answer, CLOSE], tls=tls[0]) as wire:
        response = await http.send("GET", URL(wire.url), headers={}, tls=tls[1])
        await asyncio.sleep(0.02)  # the end comes while reading is paused
        assert await read_at_most(response, len(LONG)) == (LONG, True)


async def test_an_answer_that_came_unasked_is_not_given_to_the_next_request(http):
    go = asyncio.Event()
    async with Wire([*whole(b"first"), go, *whole(b"unasked", 408)], whole(b"second")) as wire:
        await http.fetch("GET", URL(wire.url), headers={}, limit=9)
        go.set()
        await until(lambda: wire.closed)
        assert (await http.fetch("GET", URL(wire.url), headers={}, limit=9))[1] == b"second"


async def test_closing_the_client_wakes_its_readers(http):
    async with Wire([head(), STALL]) as wire:
        response = await http.send("GET", URL(wire.url), headers={})
        reading = asyncio.create_task(read_at_most(response, 9))
        await asyncio.sleep(0)
        await http.aclose()
        with pytest.raises(NetworkError):
            await asyncio.wait_for(reading, 10)
        response.close()


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("size", [9, 270_000, 600_000])  # reading pauses after 256 KiB
def test_a_slow_reader_gets_all_that_came_before_the_socket_ended(tls, run, size):
    body = LONG[:size]

    def answer():
        with tls[0].wrap_socket(listener.accept()[0], server_side=True) as connection:  # it closes with no TLS alert
            connection.recv(9999)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    async def ask():
        async with aclosing(HttpClient()) as http:
            answering = asyncio.create_task(asyncio.to_thread(answer))
            url = URL.build(scheme="https", host="127.0.0.1", port=listener.getsockname()[1])
            response = await http.send("GET", url, headers={}, tls=tls[1])
            await asyncio.sleep(0.03)
            read, _ = await asyncio.wait_for(read_at_most(response, len(body)), 10)
            await answering
            return len(read)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert run(ask()) == len(body)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("is_secure", [False, True])
def test_bytes_that_arrive_together_with_a_reset_are_read_before_the_error(tls, run, is_secure):
    async def ask():
        go = asyncio.Event()
        script = [head(), go, piece(b"so far"), RESET]
        async with Wire(script, tls=tls[0] if is_secure else None) as wire, aclosing(HttpClient()) as http:
            response = await http.send("GET", URL(wire.url), headers={}, tls=tls[1])
            go.set()
            async with asyncio.timeout(10):
                return await response.read_next(), await response.read_next(), response.error.sent

    assert run(ask()) == (b"so far", b"", True)


@pytest.mark.parametrize("step", [1, 7, 20_000])
def test_tls_split_at_any_byte_gives_the_same_text_and_then_its_end(tls, step):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    server, text = tls[0].wrap_bio(incoming, outgoing, server_side=True), LONG[:40_000]
    client = TlsSession(tls[1], "127.0.0.1", incoming.write)

    def deliver():
        data = outgoing.read()
        return b"".join(client.decrypt(data[start : start + step]) for start in range(0, len(data), step))

    client.decrypt(b"")
    for _ in range(3):
        with suppress(ssl.SSLWantReadError):
            server.do_handshake()
        deliver()
    client.send(text)
    while incoming.pending:
        server.write(server.read(99_999))
    with suppress(ssl.SSLWantReadError):
        server.unwrap()
    assert (deliver(), client.has_ended, client.error) == (text, True, None)


@contextmanager
def serving_on_a_thread(answer):
    """Runs `answer(socket)` for each connection and then closes it, whatever the event loop is doing."""
    closed = queue.SimpleQueue()

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as accepted:
                    accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    answer(accepted)
                closed.put(True)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], closed
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_connection_that_closed_while_the_loop_was_blocked_is_not_reused(run):
    def answer(accepted):
        accepted.recv(4096)
        accepted.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi")
        has_answered.wait()

    async def twice(url, closed):
        async with aclosing(HttpClient()) as http:
            first = await http.fetch("POST", url, headers={}, limit=10)
            has_answered.set()
            closed.get()
            time.sleep(0.1)  # noqa: ASYNC251
            return first[1], (await http.fetch("POST", url, headers={}, limit=10))[1]

    has_answered = threading.Event()
    with serving_on_a_thread(answer) as (port, closed):
        assert run(twice(URL(f"http://127.0.0.1:{port}"), closed)) == (b"hi", b"hi")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_refusal_that_comes_before_the_upload_has_ended_is_read(tls, run):
    def answer(accepted):
        with tls[0].wrap_socket(accepted, server_side=True) as secure:
            secure.recv(4096)
            secure.sendall(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno")

    async def upload(url):
        async with aclosing(HttpClient()) as http:
            response, body, _ = await http.fetch("POST", url, headers={}, body=bytes(3_000_000), limit=10, tls=tls[1])
            return response.status, body

    with serving_on_a_thread(answer) as (port, _):
        assert [run(upload(URL(f"https://127.0.0.1:{port}"))) for _ in range(10)] == [(413, b"no")] * 10


@pytest.mark.parametrize(
    "answer",
    [
        [head() + piece(b"hi") + b"0\r\nConnection: close\r\n\r\n"],
        whole(gzip.compress(b"hi") + b"\r\n", headers={"content-encoding": "gzip"}),
    ],
)
async def test_what_trails_a_whole_body_spoils_neither_it_nor_the_next_request(http, answer):
    async with Wire(answer) as wire:
        assert [(await http.fetch("GET", URL(wire.url), headers={}, limit=10))[1] for _ in range(2)] == [b"hi"] * 2
