"""A real gateway on a free loopback port, in the test's own process or in another."""

import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
import pytest

from seamreach import Reach, ReachError
from seamreach.core.config.document import overlay
from seamreach.runtime.gateway import Gateway
from seamreach.server.run import serving
from tests.support.cli import start

KEY = "agent-key-0123456789"
ADMIN_KEY = "admin-key-0123456789"
TOKEN = "crm/token+0123456789"


def crm_config(url, *overlays):
    """The agent `support`, which may read contacts and create tickets in the system at `url`."""
    config = {
        "admin": {"key": ADMIN_KEY},
        "connectors": {
            "crm": {
                "type": "http",
                "base_url": url,
                "identities": {"writer": {"bearer": TOKEN}},
                "actions": {
                    "crm.contact.read": {
                        "path": "/contacts/{id}",
                        "params": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
                    },
                    "crm.ticket.create": {"method": "POST", "path": "/tickets"},
                },
            }
        },
        "agents": {"support": {"key": KEY, "allow": ["crm.*"], "identities": {"crm": "writer"}}},
    }
    for layer in overlays:
        config = overlay(config, layer)
    return config


async def refusal(call):
    """The `ReachError` that awaiting `call` raises."""
    with pytest.raises(ReachError) as caught:
        await call
    return caught.value


@dataclass
class Served:
    url: str
    http: aiohttp.ClientSession
    reach: Reach
    """A client with `KEY`."""
    gateway: Gateway | None = None
    process: object = None

    async def request(self, path, body=None, *, key=KEY):
        """GETs, or POSTs `body` (bytes as they are, anything else as JSON). Returns the status and the JSON answer."""
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        method = "GET" if body is None else "POST"
        async with self.http.request(method, self.url + path, data=data, headers=headers) as response:
            return response.status, await response.json()

    async def invoke(self, action, params=None, *, key=KEY, **envelope):
        return await self.request("/v1/invoke", {"action": action, "params": params, **envelope}, key=key)

    async def records(self, request_id):
        status, records = await self.request(f"/admin/calls/{quote(request_id, safe='')}", key=ADMIN_KEY)
        assert status == 200, records
        return records


@asynccontextmanager
async def running_gateway(config, folder):
    async with (
        Gateway(config, data=folder / ".seamreach") as gateway,
        serving(gateway) as url,
        aiohttp.ClientSession() as http,
        Reach(url, key=KEY) as reach,
    ):
        yield Served(url, http, reach, gateway=gateway)


@asynccontextmanager
async def gateway_process(config, folder, *arguments, env=None):
    """Runs `seamreach serve` in `folder`, and kills it at the end unless the test has ended it."""
    (folder / "seamreach.yaml").write_text(json.dumps(config))
    process = await start("serve", "--port", 0, *arguments, cwd=folder, env=env)
    try:
        found = re.search(r"http://\S+", (await process.stdout.readline()).decode())
        assert found, (await process.stderr.read()).decode()
        async with aiohttp.ClientSession() as http, Reach(found[0], key=KEY) as reach:
            yield Served(found[0], http, reach, process=process)
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()
