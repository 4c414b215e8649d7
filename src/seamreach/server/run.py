"""Serves a gateway on a socket, inside the caller's event loop."""

import asyncio
import logging
import math
import signal
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

import uvicorn

from seamreach.reach.writes.ledger import Ledger
from seamreach.runtime.gateway import Gateway
from seamreach.server.app import create_app
from seamreach.server.cancellation import cut_requests, writing_requests
from seamreach.server.connection import ClientConnection
from seamreach.server.listening import BACKLOG, close_taking_queued, listen, url_of

CLUSTER_NOTICE_MS = 2000
LAST_ARRIVALS_S = 0.25
LAST_ANSWERS_S = 3.0
# Longer than clients and load balancers keep an idle connection, so that they close it and never race with us.
KEEPALIVE_S = 75

_logger = logging.getLogger("uvicorn.error")


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, ledger: Ledger, *, drain_s: int) -> None:
        super().__init__(config)
        self._ledger = ledger
        self._drain_s = drain_s
        self.listening: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the program around us

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.listening.set_result(None)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        notice_s = self.config.timeout_lame_duck
        steps = [super().shutdown(sockets)]
        # uvicorn closes a connection whose request it has not read yet, so the last ones get a moment to send it.
        if sockets and notice_s:
            steps.append(self._stop_listening(sockets[0], notice_s - LAST_ARRIVALS_S))
        try:
            await asyncio.wait_for(asyncio.gather(*steps), notice_s + LAST_ARRIVALS_S + self._drain_s)
        except TimeoutError:
            await self._end_requests()

    async def _end_requests(self) -> None:
        """Ends what has outlasted the drain. A request with a write is answered once that write has ended."""
        requests = self.server_state.tasks
        _logger.error("Cancel %d running task(s), as the drain's time has ended", len(requests))
        for request in requests.difference(writing_requests):
            cut_requests.add(request)
            request.cancel()
        if requests.intersection(writing_requests):
            await self._ledger.cut_off()
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_ANSWERS_S):
                while self.server_state.connections:  # noqa: ASYNC110  (uvicorn has no event for this)
                    await asyncio.sleep(0.01)
        for request in requests:
            request.cancel()

    async def _stop_listening(self, listener: socket.socket, after_s: float) -> None:
        with listener.dup() as kept_open:
            await asyncio.sleep(after_s)
            for server in self.servers:
                server.close()
            queued = close_taking_queued(kept_open)
        serve = partial(
            ClientConnection, config=self.config, server_state=self.server_state, app_state=self.lifespan.state
        )
        for accepted in queued:
            await asyncio.get_running_loop().connect_accepted_socket(serve, accepted)


@asynccontextmanager
async def serving(
    gateway: Gateway, *, host: str = "127.0.0.1", port: int = 0, listener: socket.socket | None = None
) -> AsyncIterator[str]:
    """Yields the URL of an open `gateway`; port 0 takes a free one. On leaving, running calls get time to finish."""
    runtime = gateway.snapshot.config.runtime
    settings, notice_ms = runtime.server, CLUSTER_NOTICE_MS if runtime.cluster else 0
    config = uvicorn.Config(
        create_app(gateway),
        http=ClientConnection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=settings.trusted_proxies,
        backlog=BACKLOG,
        server_header=False,
        timeout_keep_alive=KEEPALIVE_S,
        timeout_lame_duck=math.ceil(
            (notice_ms if settings.drain_notice_ms is None else settings.drain_notice_ms) / 1000
        ),
    )
    with listener or listen(host, port) as listener:
        url = url_of(listener)
        server = _Server(config, gateway.services.ledger, drain_s=math.ceil(settings.drain_ms / 1000))
        running = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.wait([running, server.listening], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            yield url
        finally:
            gateway.draining = server.should_exit = True
            with _without_cancellation_tracebacks():
                await running
                if cancelled := list(server.server_state.tasks):  # let them leave their records
                    await asyncio.wait(cancelled)


@contextmanager
def _without_cancellation_tracebacks() -> Iterator[None]:
    """uvicorn would log each request that is cut at the end of the drain as a crash."""

    def is_news(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))

    _logger.addFilter(is_news)
    try:
        yield
    finally:
        _logger.removeFilter(is_news)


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
