"""The cluster state on etcd, through its JSON gateway: entries on leases, and a watch that pushes each change."""

import asyncio
import math
import ssl
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import msgspec

from seamreach.core.errors import ConfigError, SeamreachError
from seamreach.core.net import HttpClient, Response, base_url, read_at_most
from seamreach.core.net.tls import client_tls
from seamreach.core.store import ReadSecret, StoreError
from seamreach.core.store.cluster_state import ClusterState, StateEntry
from seamreach.core.store.settings import EtcdSettings

ANSWER_S = 2.0
WATCH_S = 30.0
"""A watch is begun afresh this often, since one on a dead connection looks just like one with nothing to say."""
MAX_ANSWER_BYTES = 256 * 1024 * 1024

_PATH = ("cluster", "etcd")


class EtcdClusterState(ClusterState):
    """The state that a cluster's nodes share, kept in etcd. A failed request moves on to the next endpoint."""

    def __init__(self, settings: EtcdSettings, folder: Path, read_password: ReadSecret | None) -> None:
        super().__init__()
        self._urls = [base_url(url, _PATH) for url in settings.endpoints]
        self._prefix = settings.prefix
        self._user = settings.user
        self._read_password = read_password
        self._tls = _tls(settings, folder)
        self._http = HttpClient()
        self._token: str | None = None
        self._stored: dict[str, tuple[str, str | None]] = {}
        """Each key's value and lease, as etcd has them."""

    async def aclose(self) -> None:
        await super().aclose()
        await self._http.aclose()

    async def _send(self, key: str, entry: StateEntry) -> None:
        name = _encoded(self._prefix + key)
        if entry.value is None:
            await self._ask("kv/deleterange", {"key": name})
            self._stored.pop(key, None)
            return
        value, lease = self._stored.get(key, (None, None))
        # An expired lease is no error: its answer just has no TTL.
        if lease and entry.ttl_s and value == entry.value:
            renewal = await self._ask("lease/keepalive", {"ID": lease})
            if renewal.get("result", {}).get("TTL"):
                return
        lease = (await self._ask("lease/grant", {"TTL": math.ceil(entry.ttl_s)}))["ID"] if entry.ttl_s else None
        await self._ask("kv/put", {"key": name, "value": _encoded(entry.value), "lease": lease or "0"})
        self._stored[key] = entry.value, lease

    async def _receive(self) -> None:
        prefix = self._prefix.encode()
        span = {
            "key": b64encode(prefix).decode(),
            "range_end": b64encode(prefix[:-1] + bytes([prefix[-1] + 1])).decode(),
        }
        found = await self._ask("kv/range", span)
        self._stored = dict(map(self._read_pair, found.get("kvs", ())))
        self._replace({key: value for key, (value, _) in self._stored.items()})
        start = {"create_request": span | {"start_revision": int(found["header"]["revision"]) + 1}}
        async with self._posting("watch", start) as response:
            until, unread = monotonic() + WATCH_S, b""
            while monotonic() < until and not self._must_read_again:
                try:
                    async with asyncio.timeout(0.5):
                        data = await response.read_next()
                except TimeoutError:
                    continue
                *lines, unread = (unread + data).split(b"\n")
                if not data:
                    raise response.error or StoreError("etcd ended the watch")
                if not all(self._read_events(msgspec.json.decode(line)) for line in lines if line.strip()):
                    return

    def _read_events(self, message: dict[str, Any]) -> bool:
        """Returns whether the watch is still good. After a compaction, the whole table is read again."""
        result = message.get("result")
        if result is None or (result.get("canceled") and not result.get("compact_revision")):
            self._token = None
            raise StoreError(f"etcd ended the watch: {(result or {}).get('cancel_reason') or message.get('error')}")
        for event in result.get("events", ()):
            key, stored = self._read_pair(event["kv"])
            if event.get("type") == "DELETE":
                self._stored.pop(key, None)
                self._hear(key, None)
            else:
                self._stored[key] = stored
                self._hear(key, stored[0])
        return not result.get("compact_revision")

    def _read_pair(self, pair: dict[str, str]) -> tuple[str, tuple[str, str | None]]:
        key, value = (b64decode(pair.get(part, "")).decode(errors="replace") for part in ("key", "value"))
        return key.removeprefix(self._prefix), (value, pair.get("lease"))

    async def _ask(self, path: str, request: dict[str, Any]) -> Any:
        async with self._posting(path, request) as response, asyncio.timeout(ANSWER_S):
            return msgspec.json.decode((await read_at_most(response, MAX_ANSWER_BYTES))[0])

    @asynccontextmanager
    async def _posting(self, path: str, request: dict[str, Any]) -> AsyncIterator[Response]:
        url, is_login = self._urls[0], path == "auth/authenticate"
        try:
            if self._read_password and not self._token and not is_login:
                login = {"name": self._user, "password": await self._read_password()}
                self._token = (await self._ask("auth/authenticate", login))["token"]
            headers = {"Authorization": self._token} if self._token and not is_login else {}
            async with asyncio.timeout(ANSWER_S):
                body = msgspec.json.encode(request)
                response = await self._http.send("POST", url / "v3" / path, headers=headers, body=body, tls=self._tls)
            try:
                if response.status != 200:
                    async with asyncio.timeout(ANSWER_S):
                        said, _ = await read_at_most(response, 300)
                    raise ValueError(f"HTTP {response.status}: {said.decode(errors='replace').strip()}")
                yield response
            finally:
                response.close()
        except StoreError:
            raise
        except (SeamreachError, ValueError, KeyError, TimeoutError) as error:
            self._token = None  # it may have expired
            if url is self._urls[0]:
                self._urls.append(self._urls.pop(0))
            raise StoreError(f"etcd at {url.origin()} cannot be used: {str(error) or 'it does not answer'}") from error


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()


def _tls(settings: EtcdSettings, folder: Path) -> ssl.SSLContext | None:
    if not (settings.ca_file or settings.cert_file):
        return None
    try:
        return client_tls(settings.ca_file, settings.cert_file, settings.key_file, folder=folder)
    except OSError as error:
        raise ConfigError(f"ca_file, cert_file and key_file must be PEM files: {error.strerror}.", _PATH) from None
