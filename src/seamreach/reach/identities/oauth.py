"""OAuth2 client credentials: one token per identity, fetched once however many calls are waiting for it."""

import asyncio
import math
import time
from base64 import b64encode
from collections import deque
from contextlib import suppress
from urllib.parse import quote_plus, urlencode

import msgspec
from yarl import URL

from seamreach.core.errors import KeyPath
from seamreach.core.net import NetworkError, base_url, is_header_value
from seamreach.core.secrets import SecretError, is_reference
from seamreach.core.single_flight import SingleFlight
from seamreach.reach.identities.scheme import Scheme
from seamreach.reach.identities.settings import OAuth2Settings
from seamreach.reach.resources import Resources

TIMEOUT_S = 10.0
RETRY_S = 1.0
EARLY_S = 60.0
# A system that refuses every token must not turn each call into a token request.
MAX_REFUSALS, REFUSAL_WINDOW_S = 3, 5.0
UNSTATED_LIFE_S = 3600.0
MAX_ANSWER_BYTES = 100_000


class _Answer(msgspec.Struct):
    access_token: str = ""
    expires_in: float | None = None
    error: object = None
    """A code, by the standard. Some send a map, or null beside a token."""


class OAuth2(Scheme):
    def __init__(self, settings: OAuth2Settings, resources: Resources, path: KeyPath) -> None:
        # An id that is written out is no secret, and hiding it would garble results.
        client_id = settings.client_id if is_reference(settings.client_id) else None
        super().__init__(resources, path, ("client_id", client_id), ("client_secret", settings.client_secret))
        base_url(settings.token_url, (*path, "token_url"))
        self._url = URL(settings.token_url.strip())  # as written: some providers need the trailing slash
        self._settings = settings
        self._http = resources.write_http
        self._flight = SingleFlight(self._refresh)
        self._header = self._problem = ""
        self._refresh_at = self._expires_at = 0.0
        self._refused_at = deque([-math.inf] * MAX_REFUSALS, MAX_REFUSALS)

    async def authorize(self, method: str, url: URL, headers: dict[str, str], body: bytes | None) -> URL:
        if (now := time.monotonic()) >= self._refresh_at:
            # While the token still holds, nobody waits for the next one.
            await self._flight.join(patience_s=0 if now < self._expires_at else None)
        if self._problem and time.monotonic() >= self._expires_at:
            raise SecretError(self._problem)
        headers["Authorization"] = self._header
        return url

    async def renew(self, sent: dict[str, str]) -> bool:
        refused, now = sent.get("Authorization"), time.monotonic()
        if refused == self._header:  # or else another call has already replaced it
            if now < self._refresh_at and not self._problem and now >= self._refused_at[0] + REFUSAL_WINDOW_S:
                self._refused_at.append(now)
                self._refresh_at = 0.0
            if now >= self._refresh_at:
                await self._flight.join()
        return refused != self._header

    async def _refresh(self) -> None:
        asked_at = time.monotonic()
        try:
            answer = await self._request_token()
        except SecretError as error:  # the token in hand stays: it may well still work
            self._problem, self._refresh_at = str(error), time.monotonic() + RETRY_S
            for secret in self.secrets.values():
                secret.doubt()
            return
        self._redactor.add(answer.access_token, owner=self._path)
        life_s = answer.expires_in or UNSTATED_LIFE_S
        self._header, self._problem = f"Bearer {answer.access_token}", ""
        self._expires_at = asked_at + life_s * 0.95  # it must still hold when it arrives
        self._refresh_at = self._expires_at - min(EARLY_S, life_s / 4)

    async def _request_token(self) -> _Answer:
        settings, (*read_id, secret) = self._settings, await self.values()
        client_id = read_id[0] if read_id else settings.client_id
        form = {"grant_type": "client_credentials", **settings.params}
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        if settings.scope:
            form["scope"] = " ".join(settings.scope)
        if settings.client_auth == "body":
            form |= {"client_id": client_id, "client_secret": secret}
        else:
            parts = (client_id, secret)
            pair = ":".join(map(quote_plus, parts) if settings.client_auth == "basic" else parts)
            self._redactor.add(pair, owner=(*self._path, "basic"))
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        endpoint = f"the token endpoint at {self._url.origin()}"
        try:
            async with asyncio.timeout(TIMEOUT_S):
                response, content, _ = await self._http.fetch(
                    "POST", self._url, headers=headers, body=urlencode(form).encode(), limit=MAX_ANSWER_BYTES
                )
        except (NetworkError, TimeoutError) as error:
            raise SecretError(f"{endpoint} gave no answer: {str(error) or 'it timed out'}. Check token_url.") from None
        answer = _Answer()
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            answer = msgspec.json.decode(content, type=_Answer, strict=False)  # some send expires_in as text
        if response.status != 200 or not answer.access_token or not is_header_value(answer.access_token):
            reason = f"HTTP {response.status} {self._redactor.redact(str(answer.error or ''))[:100]}".strip()
            raise SecretError(f"{endpoint} gave no token ({reason}). Check client_id, client_secret and client_auth.")
        return answer
