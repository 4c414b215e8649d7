"""A connector for the tests. It notes each write in `writes.log`, in the working directory."""

import asyncio
import os
from pathlib import Path

from yarl import URL

from seamreach import BaseConnector, HealthReport, ReachError

ANY = {"additionalProperties": True}


class Shop(BaseConnector):
    version = "1.0"

    def declare_actions(self):
        return {
            "shop.read": {"effect": "read", "params": ANY, "description": "Reads."},
            "shop.write": {"params": ANY},
            "shop.whoami": {"effect": "read"},
        }

    def validate_params(self, action, params):
        if params.get("units", 0) < 0:
            raise ValueError("units cannot be negative")

    def probe(self, instance):
        return HealthReport(load=1.0 if Path(f"overloaded-{os.getpid()}").exists() else 0.1)

    async def invoke(self, action, params, context):
        if action == "shop.whoami":
            headers = {}
            await context.identity.authorize("GET", URL("http://127.0.0.1"), headers, None)
            facts = {key: getattr(context, key) for key in ("agent", "tenant", "request_id", "trace_id", "user_stamp")}
            sent = headers["Authorization"]
            return facts | {"identity": context.identity.name, "header": sent, "reversed": sent[::-1]}
        if action == "shop.write":
            note(params)
        await asyncio.sleep(params.get("sleep", 0))
        if params.get("fail") == "refuse":
            raise ReachError("upstream_rejected", "Out of stock.", details={"left": 0})
        if params.get("fail") == "crash":
            raise KeyError("shelf")
        return {"pid": os.getpid(), "padding": "x" * params.get("padding", 0), **params.get("echo", {})}


class NewShop(Shop):
    version = "2.0"

    def declare_actions(self):
        return super().declare_actions() | {"shop.new": {"effect": "read"}}


class SlowShop(Shop):
    async def probe(self, instance):
        await asyncio.sleep(0.6)


class Impostor(Shop):
    def declare_actions(self):
        return super().declare_actions() | {"shopping.read": {}}


def note(params):
    with Path("writes.log").open("a") as log:
        log.write(f"{params.get('n')} {os.getpid()}\n")
