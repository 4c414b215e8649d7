"""Sets up everything that the demo runs on, in a temporary folder and on free ports, and takes it down again."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from secrets import token_urlsafe
from string import Template
from tempfile import TemporaryDirectory

from seamreach.cli.demo.script import next_turn
from seamreach.cli.demo.systems import Billing, create_warehouse, crm_routes, sample_system
from seamreach.cli.options import DEFAULT_CONFIG, DEFAULT_DATA
from seamreach.runtime.gateway import Gateway
from seamreach.server.run import serving
from seamreach.testing import ScriptedProvider

AGENTS = AGENT, ANALYST, SALES = "ticket-agent", "analyst", "sales-agent"
SAMPLE_PRICE = {"input": 3, "output": 15}


@dataclass(frozen=True, kw_only=True)
class Stage:
    folder: Path
    config: Path
    gateway: Gateway
    gateway_url: str
    crm_url: str
    billing: Billing
    keys: dict[str, str]
    """Each agent's, and `admin`."""


@asynccontextmanager
async def staged(*, pace_s: float) -> AsyncIterator[Stage]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="seamreach-demo-")))
        keys = {name: token_urlsafe(24) for name in ("admin", "systems", *AGENTS)}
        for name, key in keys.items():
            (folder / f"{name}.key").write_text(key)  # only its owner can enter the folder
        create_warehouse(folder / "warehouse.db")
        crm_url = await stack.enter_async_context(sample_system(crm_routes(), token=keys["systems"]))
        billing = Billing()
        billing_url = await stack.enter_async_context(sample_system(billing.routes(), token=keys["systems"]))
        provider = await stack.enter_async_context(ScriptedProvider(partial(next_turn, pace_s=pace_s)))

        config = folder / DEFAULT_CONFIG
        template = Template(files("seamreach.cli.demo").joinpath("seamreach.yaml").read_text(encoding="utf-8"))
        scripted = json.dumps(provider.config(protocol="openai-chat") | {"dialect": {"price": SAMPLE_PRICE}})
        text = template.substitute(crm_url=crm_url, billing_url=billing_url, scripted_provider=scripted)
        config.write_text(text, encoding="utf-8")

        gateway = await stack.enter_async_context(Gateway(config, data=folder / DEFAULT_DATA))
        url = await stack.enter_async_context(serving(gateway, host="127.0.0.1", port=0))
        yield Stage(
            folder=folder, config=config, gateway=gateway, gateway_url=url, crm_url=crm_url, billing=billing, keys=keys
        )
