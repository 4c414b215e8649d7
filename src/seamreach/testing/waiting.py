"""Waits for a condition that another task or thread brings about."""

import asyncio
from collections.abc import Callable
from time import monotonic


async def eventually(condition: Callable[[], object], timeout_s: float) -> bool:
    deadline = monotonic() + timeout_s
    while not condition():
        if monotonic() > deadline:
            return False
        await asyncio.sleep(0.002)
    return True
