"""Keeps retries to a small share of a target's traffic, so that they cannot flatten one that is struggling."""

from time import monotonic

# A strict share would refuse the retries of a quiet target, and of every unlucky run. Hence a bucket.
CAPACITY = 20.0
EARNED_BY_SUCCESS = 0.2
EARNED_EACH_SECOND = 1.0
SUSPENDING_FAILURES = 3


class RetryBudget:
    def __init__(self) -> None:
        self._tokens = CAPACITY
        self._filled_at = monotonic()
        self._failures_in_a_row = 0

    def take(self) -> bool:
        """Whether one retry may be made. After a few failed calls in a row none may, until a call succeeds."""
        now = monotonic()
        self._tokens = min(CAPACITY, self._tokens + (now - self._filled_at) * EARNED_EACH_SECOND)
        self._filled_at = now
        if self._tokens < 1 or self._failures_in_a_row >= SUSPENDING_FAILURES:
            return False
        self._tokens -= 1
        return True

    def report(self, succeeded: bool) -> None:
        """Takes a call's final outcome."""
        if succeeded:
            self._tokens += EARNED_BY_SUCCESS  # `take` applies the cap
            self._failures_in_a_row = 0
        else:
            self._failures_in_a_row += 1
