"""The CPU for one call through each way in, for an agent with 20 tools and a history of 1, 10 and 100 tool rounds.

Run it from the checkout: `python -m benchmarks.interfaces [endpoints] [libraries]`. Each answer has 100 deltas.
"""

import asyncio
import json
import multiprocessing
import socket
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import isawaitable

import uvloop

from benchmarks.peers.compare import KEY
from benchmarks.peers.upstream import SSE_HEAD, Upstream
from benchmarks.rig import READ, Json, rig
from seamreach import Agent, ChatRequest, Message, Reach, Seam, Tool, sync
from tests.llm.responses import bodies
from tests.support.wire import END, Wire, piece, whole

ROUNDS, DELTAS, CALLERS, SECONDS = (1, 10, 100), 100, 4, 0.6
ENDPOINTS = {"openai-chat": "/v1/chat/completions", "openai-responses": "/v1/responses", "anthropic": "/v1/messages"}
FIELDS = {name: {"type": "string", "description": f"The {name} to look for."} for name in ("id", "name", "city")}
TOOLS = [Tool(f"find_{n}", "Looks a customer up.", {"type": "object", "properties": FIELDS}) for n in range(20)]
RESULT = json.dumps([{"id": number, "name": "Exämple Ltd", "note": 'said "yes"\n' * 4} for number in range(15)])


def request(rounds: int, model: str) -> ChatRequest:
    """A round is about 2 KB."""
    messages = [Message.user("Who are our customers?")]
    for number in range(rounds):
        call = {"id": f"call_{number}", "function": {"name": "find_3", "arguments": '{"city": "Oslo"}'}}
        messages.append(Message.from_openai({"role": "assistant", "content": "I will look.", "tool_calls": [call]}))
        messages.append(Message.tool_result(f"call_{number}", RESULT))
    return ChatRequest(messages=messages, model=model, system="Be brief. " * 100, tools=TOOLS, max_tokens=1000)


class Provider(Upstream):
    """The path's first segment names the protocol."""

    answers = {  # noqa: RUF012
        name.encode(): SSE_HEAD
        + piece(bodies.encode(name, bodies.text(name, " word"))) * DELTAS
        + piece(bodies.encode(name, *bodies.ending(name)))
        + END
        for name in bodies.PROTOCOLS
    }

    def answer(self, path: bytes, body: bytes) -> list[bytes]:
        return [self.answers[path.split(b"/")[1]]]


async def provide(listener: socket.socket) -> None:
    await (await asyncio.get_running_loop().create_server(Provider, sock=listener)).serve_forever()


@contextmanager
def providers() -> Iterator[Json]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = multiprocessing.Process(target=lambda: uvloop.run(provide(listener)), daemon=True)
        process.start()
    section = {name: {"protocol": name, "base_url": f"{url}/{name}", "api_key": "x"} for name in bodies.PROTOCOLS}
    yield section | {"openai": {"protocol": "openai-chat", "base_url": f"{url}/openai-chat", "api_key": "x"}}
    process.kill()


async def as_a_client_sends_it(protocol: str, asked: ChatRequest) -> bytes:
    async with Wire(whole(bodies.answer(protocol))) as wire, Seam(wire.config(protocol)) as seam:
        await seam.complete(asked.replace(model="p/m"))
    return json.dumps(json.loads(wire.requests[0].partition(b"\r\n\r\n")[2]) | {"model": asked.model}).encode()


async def cost(call: Callable[[], Awaitable[object]], cpu_s: Callable[[], float], callers: int = 1) -> str:
    """In µs."""

    async def repeat() -> int:
        calls, until = 0, time.monotonic() + SECONDS
        while time.monotonic() < until:
            await call()
            calls += 1
        return calls

    for _ in range(10):
        await call()
    before = cpu_s()
    calls = sum(await asyncio.gather(*(repeat() for _ in range(callers))))
    await asyncio.sleep(0.1)  # for the records
    return f"{(cpu_s() - before) / calls * 1e6:8,.0f}"


async def endpoints(section: Json) -> None:
    """The gateway's CPU. The last rows have a priced model, under a dollar budget."""
    dollars = {"key": "dollars-0123456789", "models": ["*"], "budgets": [{"models": "*", "usd": 10**6, "per": "month"}]}
    async with rig(more={"providers": section, "agents": {"dollars": dollars}}) as gateway:

        async def post(path: str, body: bytes, key: str) -> None:
            async with gateway.http.post(gateway.url + path, data=body, headers={"authorization": key}) as response:
                assert (answer := await response.read()).count(b" word") >= DELTAS, answer[-400:]

        for model, key in [*((f"{name}/m", KEY) for name in bodies.PROTOCOLS), ("openai/gpt-4o", dollars["key"])]:
            for protocol, path in ENDPOINTS.items():
                sent = [await as_a_client_sends_it(protocol, request(rounds, model)) for rounds in ROUNDS]
                calls = [partial(post, path, body, f"Bearer {key}") for body in sent]
                row = [await cost(call, lambda: gateway.cpu_s, CALLERS) for call in calls]
                print(f"{path:22} {model:20}", *row, flush=True)


async def libraries(section: Json) -> None:
    """The calling program's CPU, one call at a time."""

    async def row(name: str, call: Callable[[ChatRequest], object], model: str = "openai-chat/m") -> None:
        async def once(asked: ChatRequest) -> None:
            if isawaitable(pending := call(asked)):
                await pending

        print(f"{name:43}", *[await cost(partial(once, request(n, model)), time.process_time) for n in ROUNDS])

    config = {"providers": section}
    async with rig(more=config) as gateway, Seam(config) as seam, Seam(url=gateway.url, key=KEY) as remote:
        for protocol in bodies.PROTOCOLS:
            await row(f"Seam, {protocol}", seam.complete, f"{protocol}/m")
        await row("Seam, a priced model", seam.complete, "openai/gpt-4o")
        await row("Seam(url=…)", remote.complete)
        await row("Agent", lambda asked: Agent(seam).run(messages=asked.messages, model=asked.model))
        with sync.Seam(config) as blocking:
            await row("sync.Seam", blocking.complete)
            await row("sync.Seam, streamed", lambda asked: list(blocking.stream(asked)))

        crm = {"type": "http", "base_url": gateway.upstream, "actions": {READ["action"]: {"path": "/contacts/{id}"}}}
        local = {"connectors": {"crm": crm}, "agents": {"a": {"key": KEY, "allow": ["*"]}}}
        with tempfile.TemporaryDirectory() as data:
            for name, reach in (
                ("Reach(url)", Reach(gateway.url, key=KEY)),
                ("Reach.local", Reach.local(local, agent="a", data=data)),
            ):
                async with reach:
                    print(f"{name:43}", await cost(partial(reach.invoke, **READ), time.process_time))


if __name__ == "__main__":
    with providers() as configured:
        for suite in sys.argv[1:] or ("endpoints", "libraries"):
            uvloop.run(globals()[suite](configured))
