import asyncio
import gc
import random
import tracemalloc

import psutil
import pytest

from seamreach import Seam
from seamreach.testing import Fail, Say, ScriptedProvider
from tests.support.downstream import until


async def test_a_flaky_primary_with_a_healthy_fallback_fails_no_call():
    chance = random.Random(5)

    def flaky(request):
        kind = chance.choice(["server", "overloaded", "network", "rate_limit"])
        return Fail(kind) if chance.random() < 0.3 else "a"

    async with ScriptedProvider(flaky) as primary, ScriptedProvider(lambda request: "b") as fallback:
        providers = {"a": primary.config(), "b": fallback.config("anthropic")}
        async with Seam(
            {"providers": providers, "models": {"r": ["a/m", "b/m"]}, "recovery": {"backoff_ms": 1}}
        ) as seam:

            async def caller():
                return [(await seam.complete("hi", model="r")).text for _ in range(40)]

            texts = [text for texts in await asyncio.gather(*(caller() for _ in range(50))) for text in texts]
    assert (len(texts), set(texts)) == (2000, {"a", "b"})


async def test_a_deadline_ends_a_lively_stream():
    async with ScriptedProvider([Say("word " * 10_000, pace_s=0.01)]) as provider:
        stream = Seam({"providers": {"p": provider.config()}}).stream("hi", model="p/m", deadline_ms=300)
        last = [chunk async for chunk in stream][-1]
    assert (last.failure.kind, "deadline" in last.failure.message) == ("timeout", True)


async def test_closing_the_seam_aborts_its_streams():
    async with ScriptedProvider(lambda request: Say("word", pace_s=60)) as provider:
        async with Seam({"providers": {"p": provider.config()}}) as seam:
            waiting = asyncio.create_task(seam.complete("hi", model="p/m"))
            await until(lambda: provider.requests)
        assert ((await waiting).finish.reason, len(provider.requests)) == ("abort", 1)


@pytest.mark.parametrize("streams", [300, pytest.param(10_000, marks=[pytest.mark.drill, pytest.mark.timeout(600)])])
async def test_aborted_streams_leave_nothing_behind(streams):
    head = (
        b'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: {"choices":[{"delta":{"content":"a"}}]}\n\n'
    )
    connections = set()

    async def stall(reader, writer):
        connections.add(writer)
        await reader.readuntil(b"\r\n\r\n")
        writer.write(head)
        try:
            await reader.read()
        finally:
            writer.close()
            connections.remove(writer)

    async def leave(seam, way):
        stream = seam.stream("hi", model="p/m")
        async for _ in stream:
            if way == 0:
                break
            stream.abort() if way == 1 else asyncio.current_task().cancel()

    async def footprint(seam, count):
        for _ in range(count // 50):
            await asyncio.wait([asyncio.create_task(leave(seam, way % 3)) for way in range(50)])
        await until(lambda: not connections and len(asyncio.all_tasks()) <= tasks)
        await asyncio.sleep(0.01)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], psutil.Process().num_fds()

    async with await asyncio.start_server(stall, "127.0.0.1", 0) as server:
        url, tasks = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", len(asyncio.all_tasks())
        async with Seam({"providers": {"p": {"base_url": url}}}) as seam:
            await footprint(seam, 50)
            tracemalloc.start()
            try:
                memory, sockets = await footprint(seam, 100)
                memory_after, sockets_after = await footprint(seam, streams)
            finally:
                tracemalloc.stop()
    assert sockets_after <= sockets
    assert memory_after - memory < 200_000
