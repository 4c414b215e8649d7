"""The sample systems behind the demo's gateway: a CRM and a billing system on HTTP, and a SQLite warehouse."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

CUSTOMERS = {
    "C-10086": {"company": "Northwind Traders", "plan": "Business", "contact": "Accounts payable"},
    "C-10090": {"company": "Contoso Freight", "plan": "Starter", "contact": "Office manager"},
}
TICKETS = {
    "T-1042": {"customer": "C-10086", "message": "Our card was charged twice for the last order. Please refund it."},
    "T-1043": {"customer": "C-10090", "message": "We see two charges for the same labels."},
}
PAYMENTS = [
    ("P-7001", "C-10086", "O-5120", 120),
    ("P-7002", "C-10086", "O-5188", 480),
    ("P-7003", "C-10086", "O-5188", 480),
    ("P-7004", "C-10090", "O-5201", 45),
    ("P-7005", "C-10090", "O-5201", 45),
]


def create_warehouse(path: Path) -> None:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table payments (id text primary key, customer text, order_id text, usd integer)")
        database.executemany("insert into payments values (?, ?, ?, ?)", PAYMENTS)


def crm_routes() -> list[web.RouteDef]:
    return [
        *_collection("customers", CUSTOMERS, prefix="C"),
        *_collection("tickets", TICKETS, prefix="T"),
        *_collection("refunds", {}, prefix="R"),
        *_collection("escalations", {}, prefix="E"),
        *_collection("discounts", {}, prefix="D"),
    ]


class Billing:
    """A system that every running call makes slower, and that finishes a call even when nobody is waiting for it."""

    DELAY_PER_CALL_S = 0.2
    SWAMPED_AT = 15

    def __init__(self) -> None:
        self.swamped = asyncio.Event()
        self._running = 0

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/health", self._report), web.route("*", "/{work:invoices|reports|credits}", self._work)]

    async def _report(self, request: web.Request) -> web.Response:
        return web.json_response({"queue_length": self._running})

    async def _work(self, request: web.Request) -> web.Response:
        self._running += 1
        if self._running >= self.SWAMPED_AT:
            self.swamped.set()
        try:
            await asyncio.sleep(self._running * self.DELAY_PER_CALL_S)
        finally:
            self._running -= 1
        return web.json_response({"status": "done"})


@asynccontextmanager
async def sample_system(routes: Iterable[web.RouteDef], *, token: str) -> AsyncIterator[str]:
    """Serves on a free port, to callers that hold `token`, and gives its URL."""

    @web.middleware
    async def require_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path != "/health" and request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"error": "wrong token"}, status=401)
        return await handler(request)

    app = web.Application(middlewares=[require_token])
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def _collection(name: str, samples: dict[str, Any], *, prefix: str) -> list[web.RouteDef]:
    records = dict(samples)

    async def create(request: web.Request) -> web.Response:
        record_id = f"{prefix}-{301 + len(records)}"
        records[record_id] = await request.json()
        return web.json_response({"id": record_id, "status": "created"}, status=201)

    async def read_or_delete(request: web.Request) -> web.Response:
        record_id = request.match_info["id"]
        if record_id not in records:
            return web.json_response({"error": f"{record_id} is not among the {name}"}, status=404)
        record = records.pop(record_id) if request.method == "DELETE" else records[record_id]
        return web.json_response({"id": record_id, **record})

    one = f"/{name}/{{id}}"
    return [web.post(f"/{name}", create), web.get(one, read_or_delete), web.delete(one, read_or_delete)]
