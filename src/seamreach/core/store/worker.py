"""A thread that takes all the jobs that are waiting at once, since handing one over costs more than most jobs do."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

Job = TypeVar("Job")

Outcome = tuple[Any, Exception | None]
"""A job's result, or else its error."""


class Worker(Generic[Job]):
    """Any event loop may use it. A job runs even if its caller is cancelled."""

    def __init__(self, name: str, run: Callable[[list[Job]], list[Outcome]]) -> None:
        self.thread = ThreadPoolExecutor(1, name)
        self._run = run
        self._waiting: dict[asyncio.AbstractEventLoop, dict[asyncio.Future[Any], Job]] = {}
        self._taking = threading.Lock()

    def submit(self, job: Job) -> asyncio.Future[Any]:
        """Raises `RuntimeError` once the thread has been shut down."""
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()
        with self._taking:
            if loop not in self._waiting:
                asyncio.wrap_future(self.thread.submit(self._work, loop)).add_done_callback(_deliver)
                self._waiting[loop] = {}
            self._waiting[loop][outcome] = job
        return outcome

    def _work(self, loop: asyncio.AbstractEventLoop) -> list[tuple[asyncio.Future[Any], Outcome]]:
        with self._taking:
            group = self._waiting.pop(loop)
        try:
            outcomes = self._run(list(group.values()))
        except Exception as error:
            outcomes = [(None, error)] * len(group)
        return list(zip(group, outcomes, strict=True))


def _deliver(done: asyncio.Future[list[tuple[asyncio.Future[Any], Outcome]]]) -> None:
    for outcome, (result, error) in done.result():
        if outcome.cancelled():
            continue
        if error is None:
            outcome.set_result(result)
        else:
            outcome.set_exception(error)
