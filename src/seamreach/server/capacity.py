"""Bounds the memory that a worker's open calls take, and keeps room in it for every agent."""

from seamreach.reach.errors import ReachError

CALL_BYTES = 40_000
COPIES_OF_BODY = 2
"""A request is held as it was understood, and as it was sent on."""
MAX_HELD_FOR_EACH_FREE = 4
"""An agent alone gets four fifths of the room, and each further one can still get four fifths of what is left."""
RETRY_AFTER_MS = 1000


class NoRoomError(ReachError):
    """The worker has no memory left for another call of this agent."""

    body_start = b""
    """What had been read of the request, which may name it."""


class Capacity:
    """The bytes that a worker still has free for open calls, and those that each agent holds."""

    def __init__(self, megabytes: int) -> None:
        self.free = megabytes * 1_000_000
        self.held: dict[str, int] = {}


class MemoryReservation:
    """One request's part of the capacity. It is empty until `take`, and needs `release` however the request ends."""

    __slots__ = ("_capacity", "_holder", "_size", "agent")

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._holder, self._size = "", 0
        self.agent = ""
        """Whom the next `take` counts against. Those not yet known count as one."""

    def take(self, body_bytes: int) -> None:
        """Reserves room for a body of this size, in place of what was held. `NoRoomError` leaves nothing held."""
        self.release()
        agent, capacity, size = self.agent, self._capacity, CALL_BYTES + COPIES_OF_BODY * body_bytes
        held = capacity.held.get(agent, 0) + size
        if held > (capacity.free - size) * MAX_HELD_FOR_EACH_FREE:
            raise NoRoomError(
                "overloaded",
                "The gateway has as many open calls as it has room for, so it sent nothing. Make fewer at once, and "
                "try again. An operator can add workers, or raise server.calls_memory_mb.",
                retryable=True,
                retry_after_ms=RETRY_AFTER_MS,
            )
        capacity.free -= size
        capacity.held[agent] = held
        self._holder, self._size = agent, size

    def release(self) -> None:
        if size := self._size:
            capacity, self._size = self._capacity, 0
            capacity.free += size
            if left := capacity.held[self._holder] - size:
                capacity.held[self._holder] = left
            else:
                capacity.held.pop(self._holder)
