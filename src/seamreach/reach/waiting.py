"""A client's queue: it sends a refused call again, under the same id, when the gateway says that it may."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from seamreach.governance.limits.retries import backoff_s
from seamreach.reach.errors import ReachError

QUEUED = frozenset({"budget_exhausted", "rate_limited", "degraded", "overloaded"})
"""Refusals that hold for every call of the action, or of one user to it, so that one waiter asks for all."""
POLLED = frozenset({"approval_required", "in_progress"})
# A refusal comes at once. A call that is still out after this long was let in, and the next may try.
ADMITTED_S = 0.05


class Queues:
    def __init__(self) -> None:
        self._turns: WeakValueDictionary[tuple[str, str | None], asyncio.Lock] = WeakValueDictionary()

    async def send(self, action: str, attempt: Callable[[], Awaitable[Any]], *, wait_s: float) -> Any:
        """Raises the last refusal as soon as waiting cannot help within `wait_s`."""
        give_up, refusals = monotonic() + wait_s, 0
        held: _Turn | None = None
        try:
            while True:
                try:
                    return await (held.lend(attempt()) if held else attempt())
                except ReachError as error:
                    refusals += 1
                    due = _due(error, refusals)
                    if due is None or due > give_up:
                        raise
                    turn = self._turns.setdefault((action, error.details.get("user")), asyncio.Lock())
                    if held and (error.code not in QUEUED or not held.kept or held.lock is not turn):
                        held.release()
                        held = None
                    if error.code in QUEUED and not held:
                        held = await _Turn.take(turn, give_up, error)
                await asyncio.sleep(due - monotonic())
        finally:
            if held:
                held.release()


class _Turn:
    """A place at the head of one action's queue."""

    def __init__(self, lock: asyncio.Lock) -> None:
        self.lock = lock
        self.kept = True

    @classmethod
    async def take(cls, lock: asyncio.Lock, give_up: float, refusal: ReachError) -> "_Turn":
        try:
            async with asyncio.timeout(give_up - monotonic()):
                await lock.acquire()
        except TimeoutError:
            raise refusal from None
        return cls(lock)

    async def lend(self, attempt: Awaitable[Any]) -> Any:
        timer = asyncio.get_running_loop().call_later(ADMITTED_S, self.release)
        try:
            return await attempt
        finally:
            timer.cancel()

    def release(self) -> None:
        if self.kept:
            self.kept = False
            self.lock.release()


def _due(error: ReachError, refusals: int) -> float | None:
    if error.code not in QUEUED | POLLED or not (error.retryable or error.retry_after_ms):
        return None
    asked_s = (error.retry_after_ms or 0) / 1000
    return monotonic() + (asked_s or backoff_s(refusals, base_s=0.1, cap_s=5.0))
