"""The one layer that owns attempts. Retries are invisible before the first output, and never happen after it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing

from msgspec import UNSET

from seamreach.limits.backoff import backoff_s
from seamreach.llm.chunks import FailedAttempt, Failure, Finish, Usage
from seamreach.llm.providers import Target
from seamreach.llm.request import ChatRequest
from seamreach.llm.settings import RecoverySettings
from seamreach.llm.stream import Batches, Progress

Attempt = Callable[[ChatRequest, Target], Batches]

TRANSIENT = frozenset({"network", "timeout", "server", "overloaded", "rate_limit"})


class Recovery:
    def __init__(self, settings: RecoverySettings, attempt: Attempt) -> None:
        self._settings = settings
        self._attempt = attempt

    async def run(self, request: ChatRequest, targets: Sequence[Target], progress: Progress) -> Batches:
        position = failures = 0
        while True:
            progress.model = targets[position].name
            progress.attempts += 1
            started = False
            async with aclosing(self._attempt(request, targets[position])) as batches:
                async for batch in batches:
                    finish = batch[-1]
                    if type(finish) is Finish:
                        break
                    started = True
                    yield batch
            assert isinstance(finish, Finish)
            output = batch[:-1]
            if output and isinstance(usage := output[-1], Usage):
                output.pop()
                progress.usage = usage if progress.usage is None else progress.usage + usage
            if failure := finish.failure:
                progress.failed_attempts.append(FailedAttempt(progress.model, failure))
            left = self._settings.attempts - progress.attempts
            if failure and left and not started and not output:
                failures += 1
                fallbacks = len(targets) - position - 1
                wait_s = self._wait_s(failure, failures)
                if wait_s is not None and left > fallbacks:
                    await asyncio.sleep(wait_s)
                    continue
                if fallbacks and failure.kind != "content_filter":
                    position, failures = position + 1, 0
                    continue
            finish.attempts, finish.failed_attempts = progress.attempts, progress.failed_attempts
            yield [*output, finish] if progress.usage is None else [*output, progress.usage, finish]
            return

    def _wait_s(self, failure: Failure, failures: int) -> float | None:
        """How long to wait before asking the same target again, or None if that is no use."""
        if not (failure.kind in TRANSIENT if failure.x_should_retry is UNSET else failure.x_should_retry):
            return None
        longest_s = self._settings.max_wait_ms / 1000
        asked_s = (failure.retry_after_ms or 0) / 1000
        if asked_s > longest_s:
            return None
        return max(asked_s, backoff_s(failures, base_s=self._settings.backoff_ms / 1000, cap_s=longest_s))
