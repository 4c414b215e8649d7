"""The lasting record of which instances registered what, and when they went."""

import time
from datetime import UTC, datetime
from typing import Literal

import msgspec

from seamreach.connectors.service.protocol import Registration
from seamreach.core import exact_json
from seamreach.core.store import Store, Transaction
from seamreach.core.store.statements import prune

Event = Literal["registered", "left", "expired"]

_LATER = "EXISTS (SELECT 1 FROM registrations AS later WHERE later.connector = registrations.connector AND {})"
_FOLLOWED = _LATER.format("later.happened_at > registrations.happened_at")
_SUPERSEDED = _LATER.format("later.instance = registrations.instance AND later.position > registrations.position")


class Entry(msgspec.Struct):
    at: datetime
    event: Event
    instance: Registration


def noting(connector: str, event: Event, instance: Registration) -> Transaction[None]:
    """Several nodes may note the same event. It is kept once."""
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


async def latest(store: Store, connector: str, *, count: int) -> list[Entry]:
    """Oldest first."""
    rows = await store.fetch(
        "SELECT happened_at, event, registration FROM registrations WHERE connector = $1 "
        "ORDER BY happened_at DESC LIMIT $2",
        (connector, count),
    )
    return [
        Entry(datetime.fromtimestamp(at, UTC), event, exact_json.decoder(Registration)(text))
        for at, event, text in reversed(rows)
    ]


async def expire(store: Store, *, before: float) -> None:
    """Keeps the registration of an instance that still runs, and each connector's last entry, for its actions."""
    only = f"({_SUPERSEDED} OR (event <> 'registered' AND {_FOLLOWED}))"
    await prune(store, "registrations", "happened_at", before=before, only=only)
