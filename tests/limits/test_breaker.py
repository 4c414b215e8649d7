import asyncio

import pytest

from seamreach.governance.limits.breaker import Breaker
from tests.support.clock import on_fake_clock


def after(outcomes, breaker=None):
    """`.` is a success, `x` a failure, and `?` a call that says nothing."""
    breaker = breaker or Breaker()
    for outcome in outcomes:
        breaker.report(breaker.admit(), {".": True, "x": False, "?": None}[outcome])
    return breaker


@pytest.mark.parametrize(
    ("outcomes", "is_open"),
    [("xxxx", False), ("xxxx?x", True), ("xxxx.xxxx", False), ("....x" * 4, False), ("....x" * 4 + "x", True)],
)
def test_it_opens_on_a_run_of_failures_or_on_over_a_fifth(outcomes, is_open):
    assert after(outcomes).is_open is is_open


@on_fake_clock
async def test_failures_leave_the_window():
    breaker = after("....x" * 4)
    await asyncio.sleep(65)
    assert after("x", breaker).recent() == (1, 1)


@on_fake_clock
async def test_the_wait_doubles_with_each_failed_probe_and_one_success_closes_it():
    breaker, waits = after("xxxxx"), []
    for outcome in "xxxxx.":
        assert breaker.admit() is None
        waits.append(round(breaker.wait_s))
        await asyncio.sleep(breaker.wait_s)
        after(outcome, breaker)
    assert (waits, breaker.state) == ([1, 2, 4, 8, 15, 15], "closed")


@on_fake_clock
async def test_probes_that_hang_are_few_and_a_call_from_before_it_opened_closes_nothing():
    breaker, probes = Breaker(), []
    early = breaker.admit()
    after("xxxxx", breaker).report(early, True)
    for _ in range(10):
        await asyncio.sleep(1)
        probes.append(breaker.admit())
    assert (breaker.state, sum(map(bool, probes))) == ("probing", 3)
