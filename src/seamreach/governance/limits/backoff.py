"""How long to wait before trying again."""

import random

JITTER = 0.2


def backoff_s(failures: int, *, base_s: float, cap_s: float) -> float:
    """`base_s` after the first failure, doubling up to `cap_s`, give or take 20% so that callers spread out."""
    return min(cap_s, base_s * 2.0 ** min(failures - 1, 32)) * random.uniform(1 - JITTER, 1 + JITTER)
