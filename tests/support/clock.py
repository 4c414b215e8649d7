"""A fake clock: an event loop that skips ahead whenever it would only wait for a timer.

Loopback sockets within the test, and work handed to threads, still run for real, and take no time on this clock.
"""

import asyncio
import functools
import selectors
import sys
import time
from datetime import UTC, datetime

import pytest

START = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
"""What `time.time()` gives when a test starts."""


class _SkippingSelector(selectors.DefaultSelector):
    def __init__(self):
        super().__init__()
        self.elapsed = 0.0
        self.on_threads = set()

    def select(self, timeout=None):
        if timeout is None or (timeout > 0 and self.on_threads):
            return super().select(1)
        events = super().select(0)
        if not events and timeout > 0:
            self.elapsed += timeout + 1e-6  # time always moves, however small the wait
        return events


class _Loop(asyncio.SelectorEventLoop):
    async def shutdown_default_executor(self, *_):
        await super().shutdown_default_executor()  # on this clock, a time limit would pass at once


def on_fake_clock(test):
    """Runs an async test on the fake clock. It cannot use async fixtures, which live on another loop."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        selector, wrap_future = _SkippingSelector(), asyncio.wrap_future

        def tracked(future, *, loop=None):
            wrapped = wrap_future(future, loop=loop)
            selector.on_threads.add(wrapped)
            wrapped.add_done_callback(selector.on_threads.discard)
            return wrapped

        fakes = {
            "monotonic": (time.monotonic, lambda: 1000 + selector.elapsed),
            "time": (time.time, lambda: START + selector.elapsed),
        }

        def swap(there):
            """Covers `from time import …` too, also in a module that is first imported during the test."""
            for module in [time, *(module for name, module in sys.modules.items() if name.startswith("seamreach"))]:
                for name, pair in fakes.items():
                    if vars(module).get(name) is pair[not there]:
                        setattr(module, name, pair[there])

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(asyncio, "wrap_future", tracked)
            patch.setattr(asyncio.futures, "wrap_future", tracked)
            swap(there=True)
            try:
                with asyncio.Runner(loop_factory=lambda: _Loop(selector)) as runner:
                    runner.run(test(*arguments, **fixtures))
            finally:
                swap(there=False)

    return run
