"""Removes old rows in steps so small that calls, which share the writer, never wait long for one."""

import asyncio
import time

from seamreach.core.store.interface import Store
from seamreach.core.store.statements import one

STEP_ROWS = 250


async def prune(store: Store, table: str, column: str, *, before: float, only: str = "1 = 1") -> None:
    """`column` holds a time, and has an index. Of the rows from `before` it, those that match `only` go."""
    between, after = f"{column} > $1 AND {column} <= $2", float("-inf")
    step = f"SELECT {column} FROM {table} WHERE {between} ORDER BY {column} LIMIT {STEP_ROWS}"
    while (
        last := (await store.fetch(f"SELECT max({column}) FROM ({step}) AS step", (after, before)))[0][0]
    ) is not None:
        started = time.monotonic()
        await store.transact(one(f"DELETE FROM {table} WHERE {between} AND {only}", (after, last)))
        await asyncio.sleep(time.monotonic() - started)  # at most half of the writer's time
        after = last
