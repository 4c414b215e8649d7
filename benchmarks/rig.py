"""A gateway process in front of the stand-in upstream, and load for it."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from benchmarks.peers.compare import BIN, HERE, KEY, free_port, running
from seamreach.core.config.document import overlay

ADMIN_KEY = "bench-admin-0123456789abcdef"
READ = {"action": "crm.read0", "params": {"id": "C-1"}}
Json = dict[str, Any]


def write(number: int) -> Json:
    return {"action": "crm.create", "params": {"n": number}, "request_id": f"w-{number}"}


def chat(model: str, *, stream: bool = True) -> Json:
    return {"model": f"p/{model}", "messages": [{"role": "user", "content": "hi"}], "stream": stream}


@dataclass
class Rig:
    url: str
    upstream: str
    process: psutil.Process
    http: aiohttp.ClientSession

    @property
    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])

    @property
    def memory_mb(self) -> float:
        return self.process.memory_info().rss / 1e6

    async def post(self, path: str, body: Json) -> int:
        async with self.http.post(self.url + path, json=body) as response:
            await response.read()
            return response.status

    async def load(self, path: str, body: Callable[[int], Json], *, seconds: float, callers: int) -> Counter[int]:
        """Counts the answers by status."""
        statuses, until = Counter[int](), time.monotonic() + seconds

        async def caller() -> None:
            while time.monotonic() < until:
                status = await self.post(path, body(time.time_ns()))
                statuses[status] += 1

        await asyncio.gather(*(caller() for _ in range(callers)))
        return statuses


@asynccontextmanager
async def rig(
    *, actions: int = 1, agents: int = 1, more: Json | None = None, data: Path | None = None, show_log: bool = True
) -> AsyncIterator[Rig]:
    upstream_port, port = free_port(), free_port()
    upstream = f"http://127.0.0.1:{upstream_port}"
    budgets = [{"actions": "crm.*", "calls": 10**8, "per": "month"}, {"models": "*", "calls": 10**8, "per": "month"}]
    declared = {f"crm.read{number}": {"path": "/contacts/{id}"} for number in range(actions)}
    declared["crm.create"] = {"method": "POST", "path": "/tickets"}
    config = {
        "admin": {"key": ADMIN_KEY},
        "providers": {"p": {"protocol": "openai-chat", "base_url": f"{upstream}/v1", "api_key": "x"}},
        "connectors": {"crm": {"type": "http", "base_url": upstream, "actions": declared}},
        "agents": {
            f"a{number}": {"key": f"{KEY}{number or ''}", "allow": ["crm.*"], "models": ["*"], "budgets": budgets}
            for number in range(agents)
        },
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        running(sys.executable, HERE / "upstream.py", upstream_port, port=upstream_port),
    ):
        (file := Path(folder, "seamreach.yaml")).write_text(json.dumps(overlay(config, more or {})))
        serve = BIN / "seamreach", "serve", "--config", file, "--data", data or folder, "--port", port
        with running(*serve, port=port, stderr=None if show_log else subprocess.DEVNULL) as pid:
            async with aiohttp.ClientSession(
                headers={"authorization": f"Bearer {KEY}"}, connector=aiohttp.TCPConnector(limit=0)
            ) as http:
                made = Rig(f"http://127.0.0.1:{port}", upstream, psutil.Process(pid), http)
                assert await made.post("/v1/invoke", READ) == 200
                yield made
