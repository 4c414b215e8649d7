import asyncio
import random

from seamreach.governance.limits.slots import Slots


async def queue(slots, *callers):
    tasks = [asyncio.create_task(slots.wait(caller)) for caller in callers]
    await asyncio.sleep(0)
    return tasks


async def test_a_free_slot_goes_to_the_caller_with_the_fewest():
    slots = Slots(2)
    assert [slots.take("flood") for _ in range(3)] == [True, True, False]
    tasks = await queue(slots, "flood", "quiet")
    slots.release("flood")
    assert (slots.running, slots.waiting) == ({"flood": 1, "quiet": 1}, {"flood": 1})
    slots.resize(3)
    await asyncio.gather(*tasks)
    assert (slots.running, slots.waiting) == ({"flood": 2, "quiet": 1}, {})


async def test_a_waiter_that_is_cancelled_as_it_gets_its_slot_passes_it_on():
    slots = Slots(1)
    slots.take("a")
    first, second = await queue(slots, "b", "c")
    slots.release("a")
    first.cancel()
    await second
    assert slots.running == {"c": 1}


async def test_random_cancellations_neither_pass_the_cap_nor_lose_a_slot():
    slots, chance, inside, counts = Slots(3), random.Random(1), set(), []

    async def call(number):
        if not slots.take(caller := f"agent-{number % 4}"):
            await slots.wait(caller)
        inside.add(number)
        counts.append(len(inside))
        try:
            await asyncio.sleep(0)
        finally:
            inside.remove(number)
            slots.release(caller)

    tasks = [asyncio.create_task(call(number)) for number in range(300)]
    while running := [task for task in tasks if not task.done()]:
        chance.choice(running[:8]).cancel()
        await asyncio.sleep(0)
    assert (max(counts), slots.used, slots.running, slots.waiting) == (3, 0, {}, {})
