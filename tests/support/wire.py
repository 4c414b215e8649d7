"""A raw loopback server that plays given bytes in given pieces, with stalls and resets, and sees closes."""

import asyncio
import re
import socket
import struct
from contextlib import asynccontextmanager, suppress

END = b"0\r\n\r\n"
STALL, CLOSE, RESET = object(), object(), object()


def head(status=200, headers=None):
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    return f"HTTP/1.1 {status} X\r\ntransfer-encoding: chunked\r\n{lines}\r\n".encode("latin-1")


def piece(data):
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""


def whole(body, status=200, headers=None):
    return [head(status, headers) + piece(body) + END]


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


class Wire:
    """Each request gets the next script, and the last one repeats.

    A script's steps are bytes, seconds to sleep, an `asyncio.Event` to wait for, `STALL`, `CLOSE` and `RESET`.
    """

    def __init__(self, *scripts, tls=None):
        self.requests, self.connections, self.closed = [], 0, 0
        self._scripts, self._tls, self._tasks = scripts, tls, set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def config(self, protocol="openai-chat", *, attempts=1, **settings):
        provider = {"protocol": protocol, "base_url": self.url, "api_key": "sk-test-0123456789", **settings}
        return {"providers": {"p": provider}, "recovery": {"attempts": attempts, "backoff_ms": 0}}

    async def _serve(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:  # reading goes on while a script plays, so a close is seen at once
                request = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: (\d+)", request)
                self.requests.append(request + await reader.readexactly(int(length[1]) if length else 0))
                script = self._scripts[min(len(self.requests), len(self._scripts)) - 1]
                self._tasks.add(asyncio.create_task(_play(script, writer)))
        self.closed += 1
        writer.transport.abort()


async def _play(script, writer):
    for step in script:
        if step is STALL or writer.is_closing():
            return
        if step is CLOSE:
            writer.close()
        elif step is RESET:
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            writer.transport.abort()
        elif isinstance(step, bytes):
            writer.write(step)
            await writer.drain()
            await asyncio.sleep(0)
        else:
            await (step.wait() if isinstance(step, asyncio.Event) else asyncio.sleep(step))


@asynccontextmanager
async def seam_on(*scripts, protocol="openai-chat", **settings):
    """A `Seam` whose provider `p` is a `Wire` that plays these scripts."""
    from seamreach import Seam

    async with Wire(*scripts) as wire, Seam(wire.config(protocol, **settings)) as seam:
        yield seam, wire


async def play(*scripts, **settings):
    """The reply, whether or not it ends in `error`."""
    async with seam_on(*scripts, **settings) as (seam, _):
        stream = seam.stream("hi", model="p/m")
        async for _ in stream:
            pass
        return stream.reply
