"""Connector services in processes of their own."""

import asyncio
import re
from contextlib import asynccontextmanager
from inspect import isawaitable
from pathlib import Path

from tests.support.cli import start
from tests.support.gateway import ADMIN_KEY, KEY

SERVICE_KEY = "service-key-0123456789"
ENV = {"SEAMREACH_CONNECTOR_KEY": SERVICE_KEY, "PYTHONPATH": str(Path(__file__).parent)}


def shop_config(agent=None, **settings):
    return {
        "admin": {"key": ADMIN_KEY},
        "connectors": {"shop": {"type": "service", "key": SERVICE_KEY, **settings}},
        "agents": {"buyer": {"key": KEY, "allow": "*", **(agent or {})}},
    }


@asynccontextmanager
async def services(url, folder, *commands):
    """Each command is a class of `shop`, and its options. Yields the processes once they have registered."""
    processes = [
        await start("connector", "run", *f"shop:{command}".split(), "--gateway", url, cwd=folder, env=ENV)
        for command in commands
    ]
    try:
        for process in processes:
            found = re.search(r"http://\S+", (await process.stdout.readline()).decode())
            assert found, (await process.stderr.read()).decode()
            process.url = found[0]
        yield processes
    finally:
        for process in processes:
            if process.returncode is None:
                process.kill()
            await process.communicate()


async def until(condition):
    async with asyncio.timeout(30):
        while True:
            if await met if isawaitable(met := condition()) else met:
                return
            await asyncio.sleep(0.02)
