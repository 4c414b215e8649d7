import asyncio
import socket
from contextlib import aclosing

import pytest
import uvloop
from yarl import URL

from seamreach.core.net import HttpClient, NetworkError
from tests.support.wire import END, STALL, Wire, head, piece, until, whole


async def test_a_connection_that_was_idle_too_long_is_not_used_and_closes_by_itself():
    async with Wire(whole(b"")) as wire, aclosing(HttpClient(keepalive_s=0)) as http:
        for _ in range(2):
            await http.fetch("POST", URL(wire.url), headers={}, limit=0)
        await until(lambda: wire.closed == 2)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
async def test_each_loop_has_a_pool_that_closes_with_it(run):
    http = HttpClient()

    async def leave_open():
        await http.send("GET", URL(wire.url), headers={})
        await http.fetch("GET", URL(wire.url), headers={}, limit=0)

    async with Wire(*[[head(), STALL], whole(b"")] * 2) as wire:
        for closed in (2, 4):
            await asyncio.to_thread(run, leave_open())
            await until(lambda closed=closed: wire.closed == closed)


async def test_a_request_that_is_cancelled_ends_its_connection():
    async with Wire([STALL]) as wire, aclosing(HttpClient()) as http:
        sending = asyncio.create_task(http.send("GET", URL(wire.url), headers={}))
        await until(lambda: wire.requests)
        sending.cancel()
        await until(lambda: wire.closed)


async def test_closing_a_finished_response_leaves_the_next_on_its_connection_alone():
    go = asyncio.Event()
    async with Wire(whole(b"first"), [head(), go, piece(b"second") + END]) as wire, aclosing(HttpClient()) as http:
        first, second = [await http.send("GET", URL(wire.url), headers={}) for _ in range(2)]
        first.close()
        go.set()
        assert (await first.read_next(), await second.read_next(), wire.connections) == (b"first", b"second", 1)


async def test_a_server_is_held_back_while_nobody_reads():
    async with Wire([head(), piece(bytes(30_000_000)), END]) as wire, aclosing(HttpClient()) as http:
        response = await http.send("GET", URL(wire.url), headers={})
        await asyncio.sleep(0.1)
        assert len(await response.read_next()) < 2_000_000


async def test_a_burst_shares_one_lookup_and_passes_over_a_dead_address(monkeypatch):
    look_up, asked = socket.getaddrinfo, []

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        if flags & socket.AI_NUMERICHOST:
            return look_up(host, port, family, type, proto, flags)
        asked.append(host)
        if len(asked) == 1:
            raise socket.gaierror
        return [found for each in (dead.getsockname()[1], port) for found in look_up("127.0.0.1", each, type=type)]

    async with Wire(whole(b"hi")) as wire, aclosing(HttpClient()) as http:
        url = URL(wire.url).with_host("crm.test")
        monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
        with socket.socket() as dead:
            dead.bind(("127.0.0.1", 0))
            with pytest.raises(NetworkError, match="does not resolve") as raised:
                await http.send("GET", url, headers={})
            answers = await asyncio.gather(*(http.fetch("GET", url, headers={}, limit=9) for _ in range(5)))
    assert (raised.value.sent, [body for _, body, _ in answers], len(asked)) == (False, [b"hi"] * 5, 2)


async def test_a_handshake_that_stalls_times_out_with_nothing_sent():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(NetworkError) as raised:
        async with aclosing(HttpClient()) as http:
            url = URL.build(scheme="https", host="127.0.0.1", port=silent.getsockname()[1])
            await http.send("POST", url, headers={}, connect_timeout_s=0.05)
    assert (raised.value.sent, raised.value.timed_out) == (False, True)
