import asyncio
import gzip
from base64 import b64encode
from contextlib import aclosing

import pytest
from yarl import URL

from seamreach.core.net import HttpClient, NetworkError
from tests.support.wire import CLOSE, END, RESET, STALL, Wire, head, piece, until, whole


@pytest.fixture
async def http():
    async with aclosing(HttpClient()) as client:
        yield client


async def get(http, wire, method="GET", **options):
    return await http.fetch(method, URL(wire.url) / "x", **{"headers": {}, "limit": 10**8} | options)


async def read_all(response):
    pieces = []
    while data := await response.read_next():
        pieces.append(data)
    return b"".join(pieces)


@pytest.mark.parametrize(
    "method, answer, body",
    [
        ("GET", b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi", b"hi"),
        ("HEAD", b"HTTP/1.1 200 OK\r\ncontent-length: 500\r\n\r\n", b""),
        ("DELETE", b"HTTP/1.1 204 No Content\r\n\r\n", b""),
    ],
)
async def test_a_connection_is_reused_after_each_kind_of_whole_answer(http, method, answer, body):
    async with Wire([answer]) as wire:
        assert [(await get(http, wire, method))[1:] for _ in range(3)] == [(body, True)] * 3
        assert wire.connections == 1


async def test_a_body_with_no_length_ends_with_its_connection(http):
    async with Wire([b"HTTP/1.0 200 OK\r\n\r\nall ", b"of it", CLOSE]) as wire:
        assert (await get(http, wire))[1] == b"all of it"


async def test_a_header_replaces_its_default_and_none_carries_over(http):
    async with Wire(whole(b"", headers={"set-cookie": "who=first"})) as wire:
        await get(http, wire, "POST", headers={"user-agent": "mine", "X-Key": "first"})
        await get(http, wire)
    first, second = (request.lower() for request in wire.requests)
    assert (first.count(b"user-agent"), b"mine" in first, b"content-length: 0" in first) == (1, True, True)
    assert b"user-agent: seamreach" in second and b"first" not in second


@pytest.mark.parametrize("headers", [{"X-Name": "a\r\nX-Admin: 1"}, {"X-Admin: 1\nX-Name": "a"}])
async def test_a_line_break_in_a_header_is_never_sent(http, headers):
    async with Wire(whole(b"")) as wire:
        with pytest.raises(ValueError, match="control character"):
            await get(http, wire, headers=headers)
        await until(lambda: wire.closed)
        assert wire.requests == []


@pytest.mark.parametrize(
    "method, path, headers", [("GET /admin", "/", {}), ("GET", "/a HTTP/1.1", {}), ("GET", "/", {"X-Admin: 1": ""})]
)
async def test_no_part_of_a_request_can_pass_for_another(http, method, path, headers):
    async with Wire(whole(b"")) as wire:
        with pytest.raises(ValueError, match="control character"):
            await http.send(method, URL(wire.url + path, encoded=True), headers=headers)


async def test_only_the_body_decides_the_framing(http):
    async with Wire(whole(b"")) as wire:
        await get(http, wire, "POST", headers={"content-length": "1", "Transfer-Encoding": "chunked"}, body=b"four")
    assert wire.requests[0].endswith(b"Content-Length: 4\r\n\r\nfour") and b"chunked" not in wire.requests[0]


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
@pytest.mark.parametrize("ending", [CLOSE, RESET])
async def test_a_request_that_dies_on_a_reused_connection_is_not_sent_again(http, method, ending):
    async with Wire(whole(b""), [ending]) as wire:
        await get(http, wire)
        with pytest.raises(NetworkError) as raised:
            await get(http, wire, method)
        assert raised.value.sent and len(wire.requests) == 2


async def test_an_answer_that_comes_before_the_request_has_left_ends_the_connection(http):
    left = asyncio.get_running_loop().create_future()

    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")
        left.set_result((reader, writer))

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        url = URL.build(scheme="http", host="127.0.0.1", port=server.sockets[0].getsockname()[1])
        response, *_ = await http.fetch("POST", url, headers={}, body=bytes(64_000_000), limit=0)
        reader, writer = await left
        assert response.status == 413 and len(await reader.read()) < 64_000_000
        writer.close()


@pytest.mark.parametrize("compressed", [False, True])
async def test_a_body_far_larger_than_the_buffer_streams_whole_and_frees_its_connection(http, compressed):
    body = b"".join(b"%d," % number for number in range(300_000))
    sent, headers = (gzip.compress(body, 1), {"content-encoding": "gzip"}) if compressed else (body, {})
    chunks = b"".join(piece(sent[start : start + 40]) for start in range(0, len(sent), 40))
    async with Wire([head(headers=headers) + chunks + END]) as wire:
        for _ in range(2):
            response = await http.send("GET", URL(wire.url), headers={})
            await asyncio.sleep(0.02)  # so that reading is paused
            assert await read_all(response) == body
        assert wire.connections == 1


async def test_closing_a_response_wakes_its_reader_and_ends_the_connection(http):
    async with Wire([head() + piece(b"so far"), STALL]) as wire:
        response = await http.send("GET", URL(wire.url), headers={})
        asyncio.get_running_loop().call_later(0.01, response.close)
        assert await read_all(response) == b"so far"
        await until(lambda: wire.closed)


async def test_a_plain_proxy_gets_the_whole_url_and_its_own_credential(monkeypatch):
    async with Wire(whole(b"hi")) as proxy:
        monkeypatch.setenv("http_proxy", f"http://gateway:p%40ss@127.0.0.1:{proxy.port}")
        async with aclosing(HttpClient()) as http:
            for _ in range(2):
                await http.fetch("GET", URL("http://crm.invalid:81/a%20b?c=d#e"), headers={}, limit=9)
    for request in proxy.requests:
        assert request.startswith(b"GET http://crm.invalid:81/a%20b?c=d HTTP/1.1\r\nHost: crm.invalid:81\r\n")
        assert b"Proxy-Authorization: Basic %s\r\n" % b64encode(b"gateway:p@ss") in request
    assert len(proxy.requests) == 2


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/x", "/only/a/path", "http:///no/host"])
async def test_an_address_that_is_not_http_is_known_to_be_unsent(http, url):
    with pytest.raises(NetworkError, match="not an http") as raised:
        await http.send("GET", URL(url), headers={})
    assert not raised.value.sent


@pytest.mark.parametrize(
    "link, found",
    [
        ('</p?ids=1,2>; rel="prev", </p?ids=3,4>; title="a, b; rel=last"; rel="Next last"', "/p?ids=3,4"),
        ("</a>; rel=prev\r\nlink: <b>;rel=next", "/b"),
        ('</a>; title="; rel=next"; rel=prev', None),
    ],
)
async def test_the_next_link_is_found_among_others(http, link, found):
    async with Wire(whole(b"", headers={"Link": link})) as wire:
        response, *_ = await get(http, wire)
    assert response.link("next") == (found and URL(wire.url + found))
