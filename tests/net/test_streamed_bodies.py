"""A `StreamedBody` is read only as fast as the server takes it."""

import asyncio
from contextlib import suppress

from yarl import URL

from seamreach.core.net import HttpClient
from tests.support.wire import until

PIECE, PIECES = b"x" * (1 << 18), 4096


class Gigabyte:
    taken = 0

    def __len__(self):
        return len(PIECE) * PIECES

    def __iter__(self):
        for self.taken in range(PIECES):
            yield PIECE


async def test_a_server_that_answers_early_stops_the_upload_and_loses_its_connection():
    body, client, ended = Gigabyte(), HttpClient(), asyncio.Event()

    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await until(lambda: body.taken > 1)
        for _ in range(PIECES):  # A client that ignored its full buffer would write one piece in each of these turns.
            await asyncio.sleep(0)
        writer.write(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")
        with suppress(ConnectionError):
            while await reader.read(1 << 20):
                pass
        writer.close()
        ended.set()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        url = URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        response = await client.send("POST", url, headers={}, body=body)
        await ended.wait()
    await client.aclose()
    assert response.status == 413
    assert body.taken < PIECES // 8
