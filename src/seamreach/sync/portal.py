"""Runs async code for blocking callers, on one event loop in a thread of its own.

The caller's thread runs no loop, so this works inside one that is already running, such as a notebook's.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import aclosing
from queue import SimpleQueue
from typing import Any, TypeVar

from seamreach.core.errors import SeamreachError

T = TypeVar("T")

READ_AHEAD = 16
EXIT_WAIT_S = 5.0

_END = object()
_starting = threading.Lock()
_loops: dict[int, tuple[asyncio.AbstractEventLoop, threading.Thread]] = {}
"""By process: a forked child has none of its parent's threads."""


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C cancels the coroutine too."""
    future = _submit(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()


def call(function: Callable[[], T]) -> T:
    async def on_the_loop() -> T:
        return function()

    return run(on_the_loop())


def iterate(start: Callable[[], AsyncGenerator[T, None]], *, in_step: bool = False) -> Generator[T, None, None]:
    """Reads the source in one task, a little ahead unless `in_step`. Leaving early closes it."""
    items: SimpleQueue[Any] = SimpleQueue()
    window, taken = 1 if in_step else READ_AHEAD, asyncio.Semaphore(0)

    async def pump() -> None:
        async with aclosing(start()) as source:
            sent = 0
            async for item in source:
                items.put(item)
                if (sent := sent + 1) % window == 0:
                    await taken.acquire()

    loop, pumping = _loop(), _submit(pump())
    pumping.add_done_callback(lambda _: items.put(_END))
    try:
        for count, item in enumerate(iter(items.get, _END), 1):
            yield item
            if count % window == 0:
                loop.call_soon_threadsafe(taken.release)
        pumping.result()
    finally:
        pumping.cancel()


def _submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    loop = _loop()
    if threading.current_thread() is _loops[os.getpid()][1]:
        coroutine.close()
        raise SeamreachError("a blocking call was made from async code that seamreach runs. Await its `.aio` twin.")
    return asyncio.run_coroutine_threadsafe(coroutine, loop)


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _new_loop()
            thread = threading.Thread(target=loop.run_forever, name="seamreach-sync", daemon=True)
            _loops[os.getpid()] = loop, thread
            thread.start()
        return _loops[os.getpid()][0]


def _new_loop() -> asyncio.AbstractEventLoop:
    if os.name == "nt":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


@atexit.register
def _shut_down() -> None:
    async def close_everything() -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.get_running_loop().shutdown_asyncgens()

    if os.getpid() in _loops:
        loop, thread = _loops[os.getpid()]
        try:
            _submit(close_everything()).result(EXIT_WAIT_S)
        finally:
            # uvloop would crash the process if it ran a callback after the interpreter has ended.
            del _loops[os.getpid()]
            loop.call_soon_threadsafe(loop.stop)
            thread.join(EXIT_WAIT_S)
            if not thread.is_alive():
                loop.close()
