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
from seamreach.cli.demo.systems import create_warehouse, sample_crm
from seamreach.cli.options import DEFAULT_CONFIG, DEFAULT_DATA
from seamreach.runtime.gateway import Gateway
from seamreach.server.run import serving
from seamreach.testing import ScriptedProvider

AGENT = "ticket-agent"


@dataclass(frozen=True, kw_only=True)
class Stage:
    folder: Path
    config: Path
    gateway: Gateway
    gateway_url: str
    crm_url: str
    agent_key: str


@asynccontextmanager
async def staged(*, pace_s: float) -> AsyncIterator[Stage]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="seamreach-demo-")))
        keys = {name: token_urlsafe(24) for name in ("admin", "crm", AGENT)}
        for name, key in keys.items():
            (folder / f"{name}.key").write_text(key)  # only its owner can enter the folder
        create_warehouse(folder / "warehouse.db")
        crm_url = await stack.enter_async_context(sample_crm(token=keys["crm"]))
        provider = await stack.enter_async_context(ScriptedProvider(partial(next_turn, pace_s=pace_s)))

        config = folder / DEFAULT_CONFIG
        template = Template(files("seamreach.cli.demo").joinpath("seamreach.yaml").read_text(encoding="utf-8"))
        scripted = json.dumps(provider.config(protocol="openai-chat"))
        config.write_text(template.substitute(crm_url=crm_url, scripted_provider=scripted), encoding="utf-8")

        gateway = await stack.enter_async_context(Gateway(config, data=folder / DEFAULT_DATA))
        url = await stack.enter_async_context(serving(gateway, host="127.0.0.1", port=0))
        yield Stage(
            folder=folder, config=config, gateway=gateway, gateway_url=url, crm_url=crm_url, agent_key=keys[AGENT]
        )
