"""How long to wait before a retry, and whether a struggling target can afford one."""

import random
from time import monotonic

JITTER = 0.2
# A strict share would refuse the retries of a quiet target, and of every unlucky run. Hence a bucket.
CAPACITY = 20.0
EARNED_BY_SUCCESS = 0.2
EARNED_EACH_SECOND = 1.0
SUSPENDING_FAILURES = 3


def backoff_s(failures: int, *, base_s: float, cap_s: float) -> float:
    """`base_s` after the first failure, doubling up to `cap_s`, give or take 20% so that callers spread out."""
    return min(cap_s, base_s * 2.0 ** min(failures - 1, 32)) * random.uniform(1 - JITTER, 1 + JITTER)


class RetryBudget:
    """Keeps retries to a small share of a target's traffic, so that they cannot flatten one that is struggling."""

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
