"""Timers for what seldom happens. Nearly every call sets a few and cancels them, and a loop's own cost too much."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import Self

GRACE_S = 0.04
"""An alarm that is still set after about this long gets a timer of the loop's."""

_untimed: dict[asyncio.AbstractEventLoop, set["Alarm"]] = {}


class Alarm:
    """`loop.call_later`, without its cost for an alarm that is soon cancelled."""

    __slots__ = ("_context", "_due", "_peers", "_ring", "_timer")

    def __init__(self, after_s: float, ring: Callable[[], object], loop: asyncio.AbstractEventLoop) -> None:
        self._timer = loop.call_later(after_s, ring) if after_s <= GRACE_S else None
        if self._timer is None:
            self._due, self._ring, self._context = loop.time() + after_s, ring, copy_context()
            peers = _untimed.get(loop)
            self._peers = _gather_on(loop) if peers is None else peers
            self._peers.add(self)

    def cancel(self) -> None:
        if self._timer is None:
            self._peers.discard(self)
            self._ring = bool  # it is often a method of this alarm's owner, and neither would be freed
        else:
            self._timer.cancel()


def _gather_on(loop: asyncio.AbstractEventLoop) -> set[Alarm]:
    def start_timers() -> None:
        for alarm in _untimed.pop(loop):
            alarm._timer = loop.call_at(alarm._due, alarm._ring, context=alarm._context)

    for other in list(_untimed):
        if other.is_closed():
            _untimed.pop(other, None)
    loop.call_later(GRACE_S, start_timers)
    return _untimed.setdefault(loop, set())


class TimeLimit:
    """`asyncio.timeout` on an `Alarm`, for a plain `with`."""

    __slots__ = ("_after_s", "_alarm", "_cancelling", "_task", "expired")

    raises: type[Exception] = TimeoutError

    def __init__(self, after_s: float) -> None:
        self._after_s = after_s
        self.expired = False

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task, self._cancelling = task, task.cancelling()
        self._alarm = Alarm(self._after_s, self.time_is_up, task.get_loop())
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._alarm.cancel()
        if self.expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise self.raises from error

    def time_is_up(self) -> None:
        self.expired = self._task.cancel()
