"""However the network cuts an answer into reads, it means the same. However it is cut short, it is never whole."""

import asyncio
import gzip
import sys
import zlib
from contextlib import aclosing
from itertools import pairwise

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from seamreach.core.net import HttpClient, NetworkError, Response, read_at_most
from seamreach.core.net.compression import MAX_PIECE_BYTES, decompressed
from seamreach.core.net.http1 import ResponseParser
from tests.support.wire import CLOSE, END, Wire, head, piece, whole

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ENCODERS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", zstd.compress),
]
SEEDED = settings(derandomize=True, deadline=None, max_examples=100, database=None)
TEXT = b"".join(b"%d," % number for number in range(300))
HERE = URL("http://127.0.0.1/")


def split(data, cuts):
    return [data[start:end] for start, end in pairwise(sorted({0, len(data), *(cut % len(data) for cut in cuts)}))]


def framed(framing, body, headers=""):
    return {
        "length": f"HTTP/1.1 200 OK\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body,
        "chunks": f"HTTP/1.1 200 OK\r\n{headers}Transfer-Encoding: chunked\r\n\r\n".encode() + piece(body) + END,
        "close": f"HTTP/1.1 200 OK\r\n{headers}\r\n".encode() + body,
    }[framing]


class Arriving(Response):
    def __init__(self, encoding, reads):
        super().__init__(HERE, 200, {"Content-Encoding": encoding})
        self._reads = iter(reads)

    async def read_next(self):
        return next(self._reads, b"")


@SEEDED
@given(st.lists(st.binary(min_size=1), max_size=4), st.booleans(), st.booleans(), st.sets(st.integers(0, 999)))
def test_an_answer_split_at_any_bytes_is_parsed_the_same(chunks, is_chunked, has_interim, cuts):
    body, headers = b"".join(chunks), "X-Empty:\r\nLink: <a> \r\nlink: 你好\r\n"
    answer = framed("length", body, headers)
    if is_chunked:
        answer = framed("chunks", b"", headers)[:-5] + b"".join(map(piece, chunks)) + b"0\r\nLink: trailer\r\n\r\n"
    answer = b"HTTP/1.1 103 Early Hints\r\nLink: early\r\n\r\n" * has_interim + answer
    parser = ResponseParser()
    for reads in (split(answer, cuts), split(answer, range(len(answer)))):
        parser.expect(response := Response(HERE, 0), "GET")
        seen = [(parser.feed(data), parser.is_complete) for data in reads]
        assert [is_complete for _, is_complete in seen] == [False] * (len(reads) - 1) + [True]
        assert (response.status, b"".join(data for data, _ in seen), parser.problem) == (200, body, None)
        assert (response.headers["x-empty"], response.headers.getall("link")) == ("", ["<a>", "你好"])


@SEEDED
@given(st.sampled_from(ENCODERS), st.binary(), st.sampled_from([1, 40_000]), st.sets(st.integers(0, 9999)))
def test_a_compressed_body_split_at_any_bytes_is_the_same(encoder, text, repeats, cuts):
    (encoding, compress), body = encoder, text * repeats
    response = decompressed(Arriving(encoding, split(compress(body), cuts)))
    assert asyncio.run(read_at_most(response, len(body))) == (body, True)


@pytest.mark.parametrize("encoding, compress", ENCODERS)
async def test_a_compressed_body_cut_at_any_byte_is_an_error(encoding, compress):
    data = compress(TEXT)
    for end in range(1, len(data)):
        with pytest.raises(NetworkError, match="cut short"):
            await read_at_most(decompressed(Arriving(encoding, [data[:end]])), 10**6)


@pytest.mark.parametrize("encoding, compress", [ENCODERS[0], ENCODERS[-1]])
async def test_compressed_streams_may_follow_each_other_but_garbage_may_not(encoding, compress):
    assert await read_at_most(decompressed(Arriving(encoding, [compress(b"ab") * 3])), 9) == (b"ababab", True)
    with pytest.raises(NetworkError, match="cannot be decompressed"):
        await read_at_most(decompressed(Arriving(encoding, [compress(b"ab") + b"garbage"])), 9)


@pytest.mark.parametrize("encoding, compress", ENCODERS)
async def test_a_small_body_that_expands_hugely_comes_in_bounded_pieces(encoding, compress):
    response, sizes = decompressed(Arriving(encoding, [compress(bytes(8_000_000))])), []
    while data := await response.read_next():
        sizes.append(len(data))
    assert (sum(sizes), response.error) == (8_000_000, None)
    assert max(sizes) <= 2 * MAX_PIECE_BYTES  # Brotli rounds its limit up


@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
async def test_half_a_gzip_body_is_an_error_whatever_its_framing(framing):
    data, headers = gzip.compress(TEXT), "Content-Encoding: gzip\r\nConnection: close\r\n"
    scripts = ([framed(framing, body, headers), CLOSE] for body in (data, data[: len(data) // 2]))
    async with Wire(*scripts) as wire, aclosing(HttpClient()) as http:
        response, body, _ = await http.fetch("GET", URL(wire.url), headers={}, limit=10**6)
        assert (body, response.ended_by_close) == (TEXT, False)
        with pytest.raises(NetworkError, match="gzip answer that was cut short"):
            await http.fetch("GET", URL(wire.url), headers={}, limit=10**6)


@pytest.mark.parametrize("framing", ["length", "chunks"])
async def test_a_framed_answer_cut_at_any_byte_is_an_error_after_what_came(framing):
    answer = framed(framing, b"0123456789")
    async with Wire(*([answer[:end], CLOSE] for end in range(len(answer)))) as wire, aclosing(HttpClient()) as http:
        for end in range(len(answer)):
            body = b""
            try:
                response = await http.send("GET", URL(wire.url), headers={})
                while data := await response.read_next():
                    body += data
                error = response.error
            except NetworkError as raised:
                error = raised
            assert (error.sent, body) == (True, b"0123456789"[: max(0, end - answer.index(b"0123"))])


@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
async def test_a_caller_can_tell_a_body_that_only_a_close_ended(framing):
    async with Wire([framed(framing, b"hi"), CLOSE]) as wire, aclosing(HttpClient()) as http:
        response, body, _ = await http.fetch("GET", URL(wire.url), headers={}, limit=9)
    assert (body, response.ended_by_close) == (b"hi", framing == "close")


@pytest.mark.parametrize(
    "start, endless",
    [
        (b"HTTP/1.1 200 OK\r\nX-Long: ", b"a"),
        (b"HTTP/1.1 200 OK\r\n", b"X-Many: a\r\n"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (head() + b"0\r\nX-Trailer: ", b"a"),
    ],
)
async def test_headers_without_end_are_refused(start, endless):
    async with Wire([start + endless * (600_000 // len(endless))]) as wire, aclosing(HttpClient()) as http:
        with pytest.raises(NetworkError, match="bytes of headers"):
            await http.fetch("GET", URL(wire.url), headers={}, limit=9)


@pytest.mark.parametrize(
    "method, answer",
    [
        ("GET", whole(b"")[0] + whole(b"unasked")[0]),
        ("GET", whole(b"")[0] + b"HTTP/1.1 2"),
        ("GET", whole(b"", headers={"Connection": "close"})[0]),
        ("GET", b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n"),
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody"),
    ],
)
async def test_a_connection_in_doubt_is_not_used_again(method, answer):
    async with Wire([answer], whole(b"second")) as wire, aclosing(HttpClient()) as http:
        bodies = [(await http.fetch(each, URL(wire.url), headers={}, limit=9))[1] for each in (method, "GET")]
    assert (bodies, wire.connections) == ([b"", b"second"], 2)
