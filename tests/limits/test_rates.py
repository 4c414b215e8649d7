import asyncio
from collections import Counter

import pytest

from seamreach.governance.limits.rates import Rate
from seamreach.governance.limits.settings import RateSettings
from tests.support.clock import on_fake_clock


@on_fake_clock
async def test_a_refusal_says_exactly_when_to_return():
    rate = Rate(RateSettings(calls=6, per="minute", burst=2))
    assert [rate.wait_s("a"), rate.take("a"), rate.take("a")] == [0, 0, 0]
    wait_s = rate.take("a")
    assert wait_s == pytest.approx(10)
    await asyncio.sleep(wait_s)
    assert rate.take("a") == 0
    rate.give_back("a")
    assert (rate.take("a"), rate.take("a") > 0) == (0, True)


@pytest.mark.parametrize(("nodes", "total"), [(1, 1000), (2, 500)])
@on_fake_clock
async def test_a_flood_gets_only_what_a_steady_caller_leaves(nodes, total):
    rate, admitted = Rate(RateSettings(calls=10)), Counter()
    rate.nodes = nodes
    for tick in range(2000):
        for caller in ["steady"] * (tick % 20 == 0) + ["flood"] * 3:
            admitted[caller] += not rate.take(caller)
        await asyncio.sleep(0.05)
    assert admitted["steady"] == 100
    assert total * 0.98 <= admitted.total() <= total + 10
