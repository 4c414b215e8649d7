"""The life of one instance: listen, register, serve, deregister, drain."""

import asyncio
import socket
import time
from collections.abc import Callable, Sequence
from secrets import token_hex

from aiohttp import web
from yarl import URL

from seamreach.runtime.connector_services.protocol import Receipt, Registration, callback_token
from seamreach.runtime.sandbox import Sandbox
from seamreach.server.listening import BACKLOG
from seamreach.server.service.heartbeat import HeartbeatSender
from seamreach.server.service.host import ConnectorHost

LAST_ANSWERS_S = 5.0


async def serve_connector(
    sandbox: Sandbox,
    listener: socket.socket,
    *,
    address: str,
    gateways: Sequence[URL],
    key: str,
    version: str,
    weight: float,
    stop: asyncio.Event,
    on_registered: Callable[[Receipt], None],
) -> None:
    """Serves the sandbox's one connector until `stop` is set. `address` is where the gateway reaches `listener`."""
    instance = Registration(
        id=token_hex(4), address=address, version=version, weight=weight, started_at=time.time(), actions={}
    )
    host = ConnectorHost(sandbox, token=callback_token(key, instance.id))
    host.connector.resources.secrets.redactor.add(key)
    heart = HeartbeatSender(host, instance, gateways=gateways, key=key, http=sandbox.services.write_http)
    if host.connector.has_probe:
        await host.system.check()
    runner = web.AppRunner(host.app(), access_log=None, handler_cancellation=True, shutdown_timeout=LAST_ANSWERS_S)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        await heart.beat_until(stop, on_registered)
        await heart.leave()
        await host.drain()
    finally:
        await runner.cleanup()
