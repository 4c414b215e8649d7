import asyncio
from contextvars import ContextVar

import pytest

from seamreach.core.alarms import Alarm, TimeLimit
from tests.support.clock import on_fake_clock


@on_fake_clock
async def test_an_alarm_rings_on_time_unless_it_is_cancelled_first():
    loop, rung = asyncio.get_running_loop(), {}
    for number in range(300):
        set_at, after_s = loop.time(), number % 30 / 200
        alarm = Alarm(after_s, lambda n=number, due=set_at + after_s: rung.update({n: loop.time() - due}), loop)
        if number % 7 == 1:
            loop.call_later(after_s - 0.001, alarm.cancel) if after_s else alarm.cancel()
        await asyncio.sleep(0.003)
    await asyncio.sleep(1)
    assert rung.keys() == {number for number in range(300) if number % 7 != 1}
    assert max(map(abs, rung.values())) < 0.0001


@on_fake_clock
async def test_an_alarm_rings_in_the_context_that_set_it():
    request, seen = ContextVar("request"), []
    for name in ("first", "second"):
        request.set(name)
        Alarm(1, lambda: seen.append(request.get()), asyncio.get_running_loop())
    await asyncio.sleep(2)
    assert sorted(seen) == ["first", "second"]


@on_fake_clock
async def test_a_time_limit_ends_only_its_own_block():
    with pytest.raises(TimeoutError), TimeLimit(2) as outer:
        with pytest.raises(TimeoutError), TimeLimit(1):
            await asyncio.sleep(5)
        assert not outer.expired
        with TimeLimit(9) as inner:
            await asyncio.sleep(5)
    assert outer.expired and not inner.expired and not asyncio.current_task().cancelling()


@on_fake_clock
async def test_a_cancellation_that_comes_with_the_limit_stays_a_cancellation():
    async def work():
        with TimeLimit(1):
            try:
                await asyncio.sleep(5)
            finally:
                await asyncio.sleep(5)

    task = asyncio.create_task(work())
    await asyncio.sleep(2)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
