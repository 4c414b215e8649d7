"""Keeps an instance of a connector service registered with the gateway, and takes it off again."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import msgspec
from yarl import URL

from seamreach.core import exact_json
from seamreach.core.errors import SeamreachError
from seamreach.core.net import HttpClient, NetworkError
from seamreach.reach.catalog import Action
from seamreach.reach.envelope import FailureAnswer
from seamreach.reach.settings import ActionSettings
from seamreach.runtime.connector_services.protocol import (
    HEARTBEAT_PATH,
    MAX_HEARTBEAT_BYTES,
    PROPAGATION_S,
    Heartbeat,
    Receipt,
    Registration,
)
from seamreach.server.service.host import ConnectorHost

BEATS_PER_EXPIRY = 5
MAX_INTERVAL_S = 5.0
TIMEOUT_S = 2.0

_logger = logging.getLogger("seamreach.service")


class RegistrationRefused(SeamreachError):
    """The gateway read the registration, and refused it."""


class HeartbeatSender:
    """Sends an instance's heartbeats to the first gateway that answers."""

    def __init__(
        self, host: ConnectorHost, instance: Registration, *, gateways: Sequence[URL], key: str, http: HttpClient
    ):
        self._host, self._instance, self._http = host, instance, http
        self._gateways = list(gateways)
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self._receipt: Receipt | None = None
        self._problem: str | None = None
        self._expiry_s = 5.0
        self._renewed_at = 0.0

    async def beat_until(self, stop: asyncio.Event, on_registered: Callable[[Receipt], None]) -> None:
        """Sends heartbeats until `stop` is set. Only a refusal of the first one raises, and an outage is waited out."""
        while not stop.is_set():
            is_first = self._receipt is None
            try:
                receipt = await self._send(leaving=False)
            except SeamreachError as error:
                if is_first and isinstance(error, RegistrationRefused):
                    raise
                if self._problem != str(error):
                    _logger.warning("the heartbeat failed, and will be sent again: %s", error)
                self._problem = str(error)
            else:
                self._take(receipt)
                if is_first:
                    on_registered(receipt)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), min(MAX_INTERVAL_S, self._expiry_s / BEATS_PER_EXPIRY))

    async def leave(self) -> None:
        """Deregisters, and returns when every node has heard, or else when the registration has expired."""
        if self._receipt is None:
            return
        expired_at = self._renewed_at + self._expiry_s + PROPAGATION_S
        try:
            await self._send(leaving=True)
        except SeamreachError as error:
            _logger.warning("the gateway was not told, so calls are served until the registration expires: %s", error)
            await asyncio.sleep(expired_at - monotonic())
            return
        await asyncio.sleep(PROPAGATION_S)
        while (wait_s := min(expired_at, self._host.last_call_at + PROPAGATION_S / 2) - monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(wait_s)  # some node is late

    def _take(self, receipt: Receipt) -> None:
        if self._problem:
            _logger.warning("the gateway is taking heartbeats")
        if receipt.left_out and (self._receipt is None or self._receipt.left_out != receipt.left_out):
            _logger.warning("the gateway left out %s. Its log says why.", ", ".join(receipt.left_out))
        self._receipt, self._problem = receipt, None
        self._host.allow_probes(receipt.max_latency_ms)
        self._expiry_s, self._renewed_at = receipt.expiry_ms / 1000, monotonic()

    async def _send(self, *, leaving: bool) -> Receipt:
        self._instance.actions = {name: _declaration(action) for name, action in self._host.actions.items()}
        body, problems = exact_json.encode(Heartbeat(self._instance, self._host.report(), leaving)), []
        for gateway in list(self._gateways):
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    return await self._post(gateway, body)
            except (NetworkError, TimeoutError) as error:
                problems.append(str(error) or f"{gateway.origin()} did not answer in time")
                self._gateways.append(self._gateways.pop(0))
        raise SeamreachError("; ".join(problems))

    async def _post(self, gateway: URL, body: bytes) -> Receipt:
        response, content, _ = await self._http.fetch(
            "POST", gateway / HEARTBEAT_PATH[1:], headers=self._headers, body=body, limit=MAX_HEARTBEAT_BYTES
        )
        if response.status >= 500:
            raise NetworkError(f"{gateway.origin()} answered HTTP {response.status}", sent=True)
        try:
            if response.status == 200:
                return msgspec.json.decode(content, type=Receipt)
            reason = msgspec.json.decode(content, type=FailureAnswer).error.message
        except ValueError:
            reason = f"{gateway.origin()} answered HTTP {response.status}, and not as a gateway does. Check --gateway."
        raise RegistrationRefused(f"the registration was refused. {reason}")


def _declaration(action: Action) -> dict[str, Any]:
    values = {key: getattr(action.settings, key) for key in ActionSettings.__struct_fields__}
    values |= {"effect": action.effect, "timeout_ms": values["timeout_ms"] or action.connector.settings.timeout_ms}
    return {key: value for key, value in values.items() if value is not None}
