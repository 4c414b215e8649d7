"""An HTTP system on loopback that records each request and answers as a test scripts it."""

import asyncio
import json
from collections import deque
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Received:
    method: str
    target: str
    """The path and query, as they were on the wire."""
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    body: object = None
    """Bytes are sent as they are, and anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay_s: float = 0
    reset: bool = False
    """Reads the request, and then drops the connection."""


HANG = Answer(delay_s=3600)
RESET = Answer(reset=True)


class Downstream:
    def __init__(self):
        self.url = ""
        self.requests = []
        self.default = Answer({"ok": True})
        self.running = 0
        self._script = deque()

    def script(self, *answers):
        """Queues answers for the next requests. One may be a function from `Received` to `Answer`, as may `default`."""
        self._script.extend(answers)

    async def handle(self, request):
        received = Received(request.method, request.raw_path, request.headers, await request.read())
        self.requests.append(received)
        answer = self._script.popleft() if self._script else self.default
        answer = answer(received) if callable(answer) else answer
        self.running += 1
        try:
            await asyncio.sleep(answer.delay_s)
        finally:
            self.running -= 1
        if answer.reset:
            request.transport.abort()
        if isinstance(answer.body, bytes | None):
            return web.Response(body=answer.body, status=answer.status, headers=answer.headers)
        return web.json_response(answer.body, status=answer.status, headers=answer.headers)


@asynccontextmanager
async def downstream():
    system = Downstream()
    runner = web.ServerRunner(web.Server(system.handle, handler_cancellation=True), shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        system.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield system
    finally:
        await runner.cleanup()


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
