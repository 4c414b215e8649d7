"""Serves a gateway on a socket, inside the caller's event loop."""

import asyncio
import errno
import os
import signal
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from seamreach.errors import SeamreachError
from seamreach.runtime.gateway import Gateway
from seamreach.server.app import create_app

DRAIN_S = 30
# Longer than clients and load balancers keep an idle connection, so that they close it and never race with us.
KEEPALIVE_S = 75


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.listening: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the program around us

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.listening.set_result(None)


@asynccontextmanager
async def serving(gateway: Gateway, *, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Yields the URL of an open `gateway`; port 0 takes a free one. On leaving, running calls get time to finish."""
    config = uvicorn.Config(
        create_app(gateway),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEPALIVE_S,
        timeout_graceful_shutdown=DRAIN_S,
    )
    with _listen(host, port) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        server = _Server(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.wait([running, server.listening], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            yield url
        finally:
            server.should_exit = True
            await running
            if cancelled := list(server.server_state.tasks):  # let them leave their records
                await asyncio.wait(cancelled)


@contextmanager
def stop_signal(signals: Sequence[int] = (signal.SIGINT, signal.SIGTERM)) -> Iterator[asyncio.Event]:
    """Yields an event that the signals set, in place of ending the process."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    before = {number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set)) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def reloading_on_sighup(gateway: Gateway) -> Iterator[None]:
    async def follow(hung_up: asyncio.Event) -> None:
        while await hung_up.wait():
            hung_up.clear()
            await gateway.reload(quietly=True)

    with stop_signal([signal.SIGHUP] if hasattr(signal, "SIGHUP") else []) as hung_up:
        following = asyncio.create_task(follow(hung_up))
        try:
            yield
        finally:
            following.cancel()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"port {port} on {host} is in use. Stop what is using it, or choose another with --port."
        else:
            reason = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "the host is not known"
            problem = f"cannot listen on {host}:{port}: {reason}. Check --host and --port."
        raise SeamreachError(problem) from None
    # Connections inherit this. asyncio's own loop would not set it, as this socket names no protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
