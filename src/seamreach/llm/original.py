"""A provider's own form of an answer, which travels beside the chunks from the adapter to the gateway's endpoint."""

from collections import deque
from typing import Any, NamedTuple, Protocol

import msgspec

from seamreach.llm.chunks import Batch, BlockDelta

NO_CHUNK = BlockDelta(-1, "")
"""Stands for relayed events that made no chunk, so that the endpoint writes them. No interceptor ever sees it."""


class Segment(NamedTuple):
    """Some of a provider's events, and the chunks that were read from them. Only the last event has any."""

    events: list[bytes]
    chunks: Batch


class RelayedEvents(Protocol):
    """The events of one relayed attempt."""

    ready: list[bytes]
    """The events that may go to the client. A whole answer is one event, which has no framing."""
    segments: deque[Segment]
    """Under interceptors, events wait here, and `watching.py` makes them ready."""

    def take_ready(self) -> bytes: ...


class EventFilter(Protocol):
    """Something that must pass each group of relayed events before the client gets it, as the output guard does."""

    @property
    def held(self) -> int:
        """How many of the latest groups it has not passed yet."""

    def add(self, events: list[dict[str, Any]], *, last: bool) -> bool:
        """Takes the next group. Returns False if the answer must be cut."""


class Handover(NamedTuple):
    """Where a relayed answer stopped, for the encoder that writes the rest of it."""

    events: list[bytes]
    """The provider's events that the client has been sent."""
    sent: Batch
    """The chunks that those events hold."""
    unsent: Batch


class OriginalAnswer(msgspec.Struct, eq=False):
    """What one call's attempts leave for the endpoint."""

    relay: RelayedEvents | None = None
    """The events of the latest attempt, if that is relayed."""
    error: dict[str, Any] | None = None
    """The fields of the latest attempt's error, if they are in the client's protocol and are about its request."""
    filters: dict[object, EventFilter] = {}
    """By the interceptor that added each."""
    handover: Handover | None = None
    """Set once an interceptor has changed the answer."""
