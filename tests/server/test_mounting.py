from contextlib import asynccontextmanager

import httpx2
from fastapi import FastAPI

from seamreach import Gateway, create_app
from tests.support.downstream import downstream
from tests.support.gateway import KEY, crm_config


async def test_the_app_works_under_a_prefix_of_another_app(tmp_path):
    async with downstream() as system:
        gateway = Gateway(crm_config(system.url), data=tmp_path)

        @asynccontextmanager
        async def lifespan(app):
            async with gateway:
                yield

        app = FastAPI(lifespan=lifespan)
        app.mount("/gateway", create_app(gateway))
        options = {"base_url": "http://localhost/gateway", "headers": {"Authorization": f"Bearer {KEY}"}}
        async with lifespan(app), httpx2.AsyncClient(transport=httpx2.ASGITransport(app), **options) as http:
            called = await http.post("/v1/invoke", json={"action": "crm.ticket.create"})
            listed = await http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
            described = await http.get("/openapi.json")
    assert (called.json()["data"], len(listed.json()["result"]["tools"])) == ({"ok": True}, 2)
    assert described.json()["servers"] == [{"url": "/gateway"}]
