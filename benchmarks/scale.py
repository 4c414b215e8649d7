"""How one worker holds up: memory, open streams, durable writes, large configs, overload and commands.

Run it from the checkout: `python -m benchmarks.scale [name ...]`. `soak` runs only when it is named.
"""

import asyncio
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import uvloop

from benchmarks.peers.compare import BIN
from benchmarks.rig import ADMIN_KEY, READ, Rig, chat, rig, write

CHAT, INVOKE = "/v1/chat/completions", "/v1/invoke"
STREAMS = 5000


async def streams() -> None:
    async with rig() as gateway:
        await gateway.post(CHAT, chat("burst-20"))
        print(f"idle: {(idle := gateway.memory_mb):.0f} MB")
        direct, through = [await _first_token_ms(gateway, url) for url in (gateway.upstream, gateway.url)]
        print(f"added to the first token: {through - direct:.2f} ms")
        responses = []
        for _ in range(STREAMS // 100):
            responses += await asyncio.gather(
                *(gateway.http.post(gateway.url + CHAT, json=chat("slow-100")) for _ in range(100))
            )
        await asyncio.gather(*(response.content.readline() for response in responses))
        assert {response.status for response in responses} == {200}
        print(f"{STREAMS:,} open streams: {(gateway.memory_mb - idle) * 1000 / STREAMS:.0f} KB each")
        for response in responses:
            response.close()


async def _first_token_ms(gateway: Rig, url: str) -> float:
    times = []
    for _ in range(300):
        started = time.perf_counter()
        async with gateway.http.post(url + CHAT, json=chat("burst-1")) as response:
            await response.content.readany()
            times.append(time.perf_counter() - started)
            await response.read()
    return statistics.median(times) * 1000


async def writes() -> None:
    async with rig() as gateway:
        await gateway.load(INVOKE, write, seconds=1, callers=64)
        before, statuses = gateway.cpu_s, await gateway.load(INVOKE, write, seconds=5, callers=64)
        cost = (gateway.cpu_s - before) / statuses.total() * 1e6
        print(f"durable writes: {statuses[200] / 5:,.0f} a second, {cost:.0f} µs each; fsync: {_fsync_ms():.2f} ms")


def _fsync_ms() -> float:
    with tempfile.TemporaryFile(buffering=0) as file:
        started = time.perf_counter()
        for _ in range(200):
            file.write(bytes(4096))
            os.fsync(file.fileno())
        return (time.perf_counter() - started) / 200 * 1000


async def configs() -> None:
    for actions, agents in ((10, 1), (10_000, 1), (10, 1000)):
        started = time.monotonic()
        async with rig(actions=actions, agents=agents) as gateway:
            start_s = time.monotonic() - started
            await gateway.load(INVOKE, lambda _: READ, seconds=1, callers=16)
            before, statuses = gateway.cpu_s, await gateway.load(INVOKE, lambda _: READ, seconds=3, callers=16)
            cost = (gateway.cpu_s - before) / statuses[200] * 1e6
            print(f"{actions:,} actions, {agents:,} agents: {cost:.0f} µs a call; starts in {start_s:.1f} s")


async def overload() -> None:
    async with rig(show_log=False) as gateway:
        for callers in (64, 5000, 64):
            statuses = await gateway.load(INVOKE, lambda _: READ, seconds=4, callers=callers)
            print(f"{callers:,} callers: statuses {dict(statuses)}, {gateway.memory_mb:.0f} MB")
    async with rig(more={"server": {"calls_memory_mb": 100}}, show_log=False) as gateway:
        long = chat("paced-200") | {"messages": [{"role": "user", "content": "word " * 40_000}]}
        for callers in (180, 1800, 5400, 180):  # one agent has room for 181 of these
            statuses = await gateway.load(CHAT, lambda _: long, seconds=6, callers=callers)
            print(f"{callers:,} callers with 200 KB prompts: statuses {dict(statuses)}, {gateway.memory_mb:.0f} MB")


async def commands() -> None:
    with tempfile.TemporaryDirectory() as folder:
        await _command_ms(folder, "init")
        for command in ("--help", "check"):
            times = [await _command_ms(folder, command) for _ in range(5)]
            print(f"seamreach {command}: {statistics.median(times):.0f} ms")


async def _command_ms(folder: str, command: str) -> float:
    started = time.perf_counter()
    process = await asyncio.create_subprocess_exec(BIN / "seamreach", command, cwd=folder, stdout=subprocess.DEVNULL)
    assert await process.wait() == 0
    return (time.perf_counter() - started) * 1000


async def soak(minutes: int = 20) -> None:
    """Reads, writes, streams, mistakes, and callers that hang up."""
    async with rig(show_log=False) as gateway:

        async def caller(chance: random.Random) -> None:
            while True:
                mix = [(INVOKE, READ), (INVOKE, write(time.time_ns())), (INVOKE, {"action": "made.up"})]
                mix += [(CHAT, chat(model)) for model in ("burst-200", "paced-20", "not-a-stream")]
                with suppress(TimeoutError):
                    await asyncio.wait_for(gateway.post(*chance.choice(mix)), chance.choice([0.002, 0.05, 10, 10]))
                await asyncio.sleep(0.1)

        callers = [asyncio.create_task(caller(random.Random(seed))) for seed in range(20)]
        for minute in range(1, minutes + 1):
            await asyncio.sleep(60)
            assert not any(task.done() for task in callers)
            held = f"{gateway.process.num_fds()} descriptors, {await _tasks(gateway)} tasks"
            print(f"minute {minute}: {gateway.memory_mb:.0f} MB, {held}", flush=True)
        for task in callers:
            task.cancel()


async def _tasks(gateway: Rig) -> int:
    async with gateway.http.get(gateway.url + "/metrics", headers={"authorization": f"Bearer {ADMIN_KEY}"}) as page:
        return int(re.findall(r"^seamreach_tasks (\d+)", await page.text(), re.MULTILINE)[0])


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name in sys.argv[1:] or ("streams", "writes", "configs", "overload", "commands"):
        uvloop.run(globals()[name]())
