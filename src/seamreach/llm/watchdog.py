"""Times a stream's silences with one timer, which moves only when it fires. A timer for each read would cost more
than the read."""

import asyncio
from collections.abc import Callable

from seamreach.core.alarms import Alarm


class Watchdog:
    __slots__ = ("_expire", "_longest_nap_s", "_loop", "_timer", "deadline", "expired", "limit")

    def __init__(self, deadline: float, longest_nap_s: float, expire: Callable[[], None], *, limit: float) -> None:
        self.limit = limit
        """When the stream ends, however lively it is."""
        self.deadline = deadline
        """On the loop's clock. Set it at least `longest_nap_s` ahead, or else use `hurry`."""
        self.expired = False
        self._longest_nap_s = longest_nap_s
        self._expire = expire
        self._loop = asyncio.get_running_loop()
        self._timer = self._nap()

    def hurry(self, deadline: float) -> None:
        self.deadline = deadline
        self._timer.cancel()
        self._timer = self._nap()

    def stop(self) -> None:
        self._timer.cancel()

    def _nap(self) -> Alarm:
        left_s = min(self.deadline, self.limit) - self._loop.time()
        return Alarm(min(left_s, self._longest_nap_s), self._wake, self._loop)

    def _wake(self) -> None:
        if self._loop.time() < min(self.deadline, self.limit):
            self._timer = self._nap()
        else:
            self.expired = True
            self._expire()
