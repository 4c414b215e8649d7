"""A cap on running calls. A slot that comes free goes to the waiting caller that has the fewest."""

import asyncio
from collections import OrderedDict


class Slots:
    """The running calls of one system, counted by caller, and the queue of those that wait."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self.running: dict[str, int] = {}
        self._queues: dict[str, OrderedDict[asyncio.Future[None], None]] = {}  # in the order of their turns

    @property
    def waiting(self) -> dict[str, int]:
        return {caller: len(queue) for caller, queue in self._queues.items()}

    def queued(self, caller: str) -> int:
        return len(self._queues.get(caller, ()))

    def take(self, caller: str) -> bool:
        """Takes a slot if one is free. None ever is while somebody waits."""
        if self.used >= self.size:
            return False
        self.used += 1
        self.running[caller] = self.running.get(caller, 0) + 1
        return True

    async def wait(self, caller: str) -> None:
        """Queues for a slot, after `take` has failed. If this is cancelled, the caller has none."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(caller, OrderedDict())[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._leave_queue(caller, turn)
            else:
                self.release(caller)
            raise

    def release(self, caller: str) -> None:
        self.used -= 1
        if left := self.running.pop(caller) - 1:
            self.running[caller] = left
        if self._queues:
            if caller in self._queues:  # it has had its turn, so it loses a tie
                self._queues[caller] = self._queues.pop(caller)
            self._hand_out()

    def resize(self, size: int) -> None:
        self.size = size
        self._hand_out()

    def _hand_out(self) -> None:
        while self._queues and self.used < self.size:
            caller = min(self._queues, key=lambda caller: self.running.get(caller, 0))
            turn = next(iter(self._queues[caller]))
            self._leave_queue(caller, turn)
            if not turn.cancelled():
                self.take(caller)
                turn.set_result(None)

    def _leave_queue(self, caller: str, turn: asyncio.Future[None]) -> None:
        if queue := self._queues.get(caller):
            queue.pop(turn, None)
            if not queue:
                del self._queues[caller]
