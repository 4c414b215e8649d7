"""Results of reads, kept in memory for a while. The least recently used go first."""

from collections import Counter, OrderedDict
from collections.abc import Hashable
from time import monotonic

import msgspec

MAX_BYTES = 32 * 1024 * 1024
_ENTRY_BYTES = 400


class ResultCache:
    """The results of cached reads, within one limit on their total size."""

    def __init__(self) -> None:
        self.writes: Counter[str] = Counter()
        """Each connector's count of writes. It is part of every key, so a write hides all earlier results."""
        self._entries: OrderedDict[Hashable, tuple[float, msgspec.Raw]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable) -> msgspec.Raw | None:
        expires, result = self._entries.get(key, (0.0, None))
        if expires <= monotonic():
            return None
        self._entries.move_to_end(key)
        return result

    def put(self, key: Hashable, result: msgspec.Raw, expires: float) -> None:
        self._drop(key)
        self._entries[key] = expires, result
        self._bytes += len(result) + _ENTRY_BYTES
        while self._bytes > MAX_BYTES:
            self._drop(next(iter(self._entries)))

    def _drop(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= len(entry[1]) + _ENTRY_BYTES
