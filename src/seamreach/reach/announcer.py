"""Tells people, by webhook, what needs them. Delivery runs behind the calls, and its URL is a secret."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
from yarl import URL

from seamreach.core.errors import ConfigError
from seamreach.core.net import NetworkError, base_url, retry_after_ms
from seamreach.core.secrets import Secret, SecretError, Secrets
from seamreach.governance.audit import redact_json
from seamreach.governance.limits.backoff import backoff_s
from seamreach.reach.resources import Resources
from seamreach.reach.writes.settings import NotifySettings

MAX_WAITING = 1_000
ATTEMPTS = 6
ATTEMPT_S = 10.0
BACKOFF_S = 0.5
MAX_BACKOFF_S = 60.0
CLOSING_S = 2.0
MAX_ANSWER_BYTES = 4_000

_PATH = ("notify", "webhook")
_logger = logging.getLogger("seamreach.notify")


class _Answer(msgspec.Struct):
    errcode: int = 0
    code: int = 0


async def check_webhook(settings: NotifySettings, secrets: Secrets, *, strict: bool) -> None:
    """Otherwise a slip would first show when a person should have been told of something."""
    if settings.webhook:
        try:
            base_url(await secrets.resolve(settings.webhook, _PATH).read(), _PATH)
        except SecretError as error:
            if strict:
                raise ConfigError(str(error), _PATH) from None


class Announcer:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._webhook: Secret | None = None
        self._waiting: deque[dict[str, Any]] = deque(maxlen=MAX_WAITING)
        self._sender: asyncio.Task[None] | None = None

    def apply(self, settings: NotifySettings) -> None:
        reference = settings.webhook
        self._webhook = self._resources.secrets.resolve(reference, _PATH) if reference else None

    def announce(self, event: str, text: str, **fields: Any) -> None:
        """Never waits and never raises. Slack shows `text`, so keep callers' own words out of it."""
        if self._webhook is None:
            return
        if len(self._waiting) == MAX_WAITING:
            _logger.warning("the webhook is behind, so its oldest announcement was dropped")
        self._waiting.append({"event": event, "text": text, "at": datetime.now(UTC), **fields})
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_waiting())

    async def aclose(self) -> None:
        if self._sender is not None and not self._sender.done():
            await asyncio.wait([self._sender], timeout=CLOSING_S)
            if self._sender.cancel():
                _logger.warning("%d announcements were not delivered before closing", len(self._waiting) + 1)
                await asyncio.wait([self._sender])

    async def _send_waiting(self) -> None:
        while self._waiting and (webhook := self._webhook):
            message = self._waiting.popleft()
            if problem := await self._deliver(webhook, message):
                _logger.error("the webhook from %s did not get %s: %s", webhook.source, message["event"], problem)

    async def _deliver(self, webhook: Secret, message: dict[str, Any]) -> str | None:
        """Gives the reason for a failure, in words that never hold the URL."""
        text = msgspec.json.encode(message, enc_hook=str).decode()
        body = redact_json(text, self._resources.secrets.redactor.redact).encode()
        headers = {"Content-Type": "application/json"}
        for attempt in range(1, ATTEMPTS + 1):
            wait_s = backoff_s(attempt, base_s=BACKOFF_S, cap_s=MAX_BACKOFF_S)
            try:
                async with asyncio.timeout(ATTEMPT_S):
                    url = URL(await webhook.read())
                    response, answer, _ = await self._resources.write_http.fetch(
                        "POST", url, headers=headers, body=body, limit=MAX_ANSWER_BYTES
                    )
            except SecretError as error:
                problem = str(error)
            except (NetworkError, TimeoutError):
                problem = "it cannot be reached, or did not answer"
            except Exception:
                return "its URL is not valid"
            else:
                if response.status < 300:
                    return _refusal_in(answer)
                problem = f"it answered HTTP {response.status}"
                if response.status < 500 and response.status not in (408, 429):
                    break
                wait_s = max(wait_s, min(MAX_BACKOFF_S, (retry_after_ms(response.headers) or 0) / 1000))
            if attempt < ATTEMPTS:
                await asyncio.sleep(wait_s)
        return problem


def _refusal_in(body: bytes) -> str | None:
    """WeCom, DingTalk and Feishu take only a body of their own, and refuse any other with HTTP 200."""
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        answer = msgspec.json.decode(body, type=_Answer)
        if (code := answer.errcode or answer.code) not in (0, 200):
            return f"it answered with the error code {code}. It must accept JSON with `event` and `text`"
    return None
