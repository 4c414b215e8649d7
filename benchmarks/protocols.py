"""The CPU that each protocol costs through `Seam`, with the provider in another process.

Run it from the checkout: `python -m benchmarks.protocols [runs]`. Each figure is the best of the runs.
"""

import asyncio
import multiprocessing
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from botocore.eventstream import EventStreamBuffer

from seamreach import Seam
from tests.llm.responses import bodies
from tests.support.wire import END, head, piece

MB = 1_000_000
BURST, PACED = 50_000, 1500


def burst(protocol: str, count: int) -> list[bytes]:
    return [bodies.encode(protocol, bodies.text(protocol, "token ")) * count]


def paced(protocol: str, count: int) -> list[bytes]:
    return burst(protocol, 1) * count


def tool_argument(protocol: str, size: int) -> list[bytes]:
    if protocol == "gemini":  # its calls come whole
        return [bodies.sse(bodies.gemini({"functionCall": {"name": "f", "args": {"a": "x" * size}}}))]
    delta = bodies.encode(protocol, bodies.arguments(protocol, "0123456789"))
    return [bodies.encode(protocol, bodies.call_start(protocol)) + delta * (size // 10)]


def one_event(protocol: str, size: int) -> list[bytes]:
    return [bodies.encode(protocol, bodies.text(protocol, "x" * size))]


Scenario = Callable[[str, int], list[bytes]]


def provide(listener: socket.socket, orders: Connection) -> None:
    while True:
        scenario, protocol, size = orders.recv()
        writes = [*scenario(protocol, size), bodies.encode(protocol, *bodies.ending(protocol))]
        with listener.accept()[0] as client, suppress(ConnectionError):  # it may leave once it has the answer
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.recv(65536)
            client.sendall(head())
            for data in writes:
                client.sendall(piece(data))
                time.sleep(0.0003)
            client.sendall(END)
            while client.recv(65536):
                pass


async def cpu_s(port: int, protocol: str) -> float:
    provider: dict[str, Any] = {"protocol": protocol, "base_url": f"http://127.0.0.1:{port}", "api_key": "dummy"}
    async with Seam({"providers": {"p": provider | {"max_event_bytes": 128 * MB}}}) as seam:
        started = time.process_time()
        async for _ in (stream := seam.stream("hi", model="p/m")):
            pass
        assert stream.reply.finish.failure is None, stream.reply.finish.failure
        return time.process_time() - started


def botocore_cpu_s(count: int) -> float:
    frame, buffer, started = burst("bedrock", 1)[0], EventStreamBuffer(), time.process_time()
    for _ in range(count):
        buffer.add_data(frame)
        next(buffer)
    return time.process_time() - started


def main(runs: int) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    orders, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=provide, args=(listener, theirs), daemon=True).start()

    def best(scenario: Scenario, protocol: str, size: int, repeats: int = runs) -> float:
        times = []
        for _ in range(repeats):
            orders.send((scenario, protocol, size))
            times.append(asyncio.run(cpu_s(listener.getsockname()[1], protocol)))
        return min(times)

    print("protocol          µs a delta: burst  paced   ms: 1 MB argument  10 MB   10 MB event  100 MB")
    for protocol in bodies.PROTOCOLS:
        row = f"{protocol:29}{best(burst, protocol, BURST) / BURST * 1e6:6.2f}"
        row += f"{best(paced, protocol, PACED) / PACED * 1e6:7.1f}"
        row += f"{best(tool_argument, protocol, MB) * 1e3:20.0f}{best(tool_argument, protocol, 10 * MB, 1) * 1e3:7.0f}"
        row += f"{best(one_event, protocol, 10 * MB) * 1e3:14.0f}{best(one_event, protocol, 100 * MB, 1) * 1e3:8.0f}"
        print(row, flush=True)
    print(f"botocore, framing alone: {min(botocore_cpu_s(5000) for _ in range(runs)) / 5000 * 1e6:.1f} µs a frame")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
