from contextlib import AsyncExitStack

import pytest

from seamreach import Reach
from seamreach.runtime.gateway import Gateway


def _config(name, section):
    identities = {name: next(iter(section["identities"]))} if section.get("identities") else {}
    agents = {"support": {"allow": ["*"], "identities": identities}}
    return {"connectors": {name: {"retries": 0} | section}, "agents": agents}


@pytest.fixture
async def connect(tmp_path):
    """Makes a `Reach` on one connector, for an agent that may call all of it."""
    async with AsyncExitStack() as stack:
        yield lambda name, section: stack.enter_async_context(
            Reach.local(_config(name, section), agent="support", data=tmp_path)
        )


@pytest.fixture
def probe(tmp_path):
    """Runs the health probe of the connector that a section describes."""

    async def run(section):
        async with Gateway(_config("system", section), data=tmp_path) as gateway:
            await gateway.snapshot.catalog.connectors["system"].probe("system")

    return run
