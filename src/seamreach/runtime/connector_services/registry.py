"""The instances of every connector service: the live ones in the cluster's state, and their history in the store."""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, Protocol

import msgspec

from seamreach.core import exact_json
from seamreach.core.store import Store, StoreError, Transaction
from seamreach.core.store.cluster_state import ClusterState
from seamreach.core.store.statements import prune
from seamreach.core.tasks import TaskSet
from seamreach.reach.connector import HealthReport
from seamreach.runtime.connector_services.protocol import Registration

Event = Literal["registered", "left", "expired"]

_LATER = "EXISTS (SELECT 1 FROM registrations AS later WHERE later.connector = registrations.connector AND {})"
_FOLLOWED = _LATER.format("later.happened_at > registrations.happened_at")
_SUPERSEDED = _LATER.format("later.instance = registrations.instance AND later.position > registrations.position")


class HistoryEntry(msgspec.Struct):
    """One line of the lasting record of which instances registered what, and when they went."""

    at: datetime
    event: Event
    instance: Registration


def noting(connector: str, event: Event, instance: Registration) -> Transaction[None]:
    """Adds an event to the history, once, however many nodes note it."""
    text = exact_json.encode(instance).decode()
    rows = yield (
        "SELECT position, event, registration FROM registrations WHERE connector = $1 AND instance = $2 "
        "ORDER BY position DESC LIMIT 1",
        (connector, instance.id),
    )
    position, last_event, last_text = rows[0] if rows else (0, None, None)
    is_news = (last_event, last_text) != (event, text) if event == "registered" else last_event == "registered"
    if is_news:
        yield (
            "INSERT INTO registrations (connector, instance, position, event, happened_at, registration) "
            "VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
            (connector, instance.id, position + 1, event, time.time(), text),
        )


# A report changes with every heartbeat, so it is kept apart from the long list of actions.
INSTANCES, REPORTS = "services/", "service-reports/"
STORE_WAIT_S = 1.0

_decode_registration = exact_json.decoder(Registration)
_logger = logging.getLogger("seamreach.reach")


class Follower(Protocol):
    """A connector that is told when its instances, or their reports, change."""

    name: str

    def instances_changed(self) -> None: ...

    def reported(self, instance: str, report: HealthReport) -> None: ...


class Registry:
    """Knows which instances of each connector service are live, on any node. It outlives a change of config."""

    def __init__(self, cluster_state: ClusterState, store: Store) -> None:
        self.live: defaultdict[str, dict[str, Registration]] = defaultdict(dict)
        """For each connector, its instances by id."""
        self.followers: set[Follower] = set()
        self._cluster_state, self._store = cluster_state, store
        self._is_following = False
        self.tasks = TaskSet()
        """Work that a change of instances has started, which must end before the store closes."""

    async def loaded(self) -> None:
        if not self._is_following:
            self._is_following = True
            self._cluster_state.follow(INSTANCES, self._hear_instance)
            self._cluster_state.follow(REPORTS, self._hear_report)
        await self._cluster_state.loaded()

    async def renew(self, connector: str, instance: Registration, report: HealthReport, *, ttl_s: float) -> None:
        """Registers or renews an instance. Raises `StoreError` rather than admit one that the history lacks."""
        key = f"{connector}/{instance.id}"
        if self.live[connector].get(instance.id) != instance:
            await self._store.transact(noting(connector, "registered", instance))
        self._cluster_state.put(INSTANCES + key, exact_json.encode(instance).decode(), ttl_s=ttl_s)
        self._cluster_state.put(REPORTS + key, msgspec.json.encode([time.time(), report]).decode(), ttl_s=ttl_s)
        with suppress(StoreError, TimeoutError):  # The cluster state sends it later.
            async with asyncio.timeout(STORE_WAIT_S):
                await self._cluster_state.flush()

    async def remove(self, connector: str, instance: Registration) -> None:
        """Removes an instance that is leaving. Raises `StoreError` if the other nodes cannot be told."""
        with suppress(StoreError):
            await self._store.transact(noting(connector, "left", instance))
        for prefix in (INSTANCES, REPORTS):
            self._cluster_state.put(f"{prefix}{connector}/{instance.id}", None)
        await self._cluster_state.flush()

    async def history(self, connector: str, *, count: int) -> list[HistoryEntry]:
        """The connector's latest entries, oldest first."""
        rows = await self._store.fetch(
            "SELECT happened_at, event, registration FROM registrations WHERE connector = $1 "
            "ORDER BY happened_at DESC LIMIT $2",
            (connector, count),
        )
        return [
            HistoryEntry(datetime.fromtimestamp(at, UTC), event, _decode_registration(text))
            for at, event, text in reversed(rows)
        ]

    async def expire(self, *, before: float) -> None:
        """Prunes the history. It keeps each running instance, and each connector's last entry for its actions."""
        only = f"({_SUPERSEDED} OR (event <> 'registered' AND {_FOLLOWED}))"
        await prune(self._store, "registrations", "happened_at", before=before, only=only)

    async def aclose(self) -> None:
        self.followers.clear()
        await self.tasks.wait()

    def _hear_instance(self, key: str, value: str | None) -> None:
        connector, _, instance_id = key.removeprefix(INSTANCES).rpartition("/")
        if value is not None:
            self.live[connector][instance_id] = _decode_registration(value)
        elif gone := self.live[connector].pop(instance_id, None):
            self.tasks.start(self._note_expiry(connector, gone))
        for follower in self.followers:
            if follower.name == connector:
                follower.instances_changed()

    def _hear_report(self, key: str, value: str | None) -> None:
        connector, _, instance_id = key.removeprefix(REPORTS).rpartition("/")
        if value is not None and (instance := self.live[connector].get(instance_id)):
            _, report = msgspec.json.decode(value, type=tuple[float, HealthReport])
            for follower in self.followers:
                if follower.name == connector:
                    follower.reported(instance.name, report)

    async def _note_expiry(self, connector: str, instance: Registration) -> None:
        try:
            await self._store.transact(noting(connector, "expired", instance))
        except StoreError as error:
            _logger.warning("the end of %s of connector %s was not recorded: %s", instance.name, connector, error)
