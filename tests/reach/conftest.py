from contextlib import AsyncExitStack

import pytest

from seamreach import Reach
from tests.support.downstream import downstream
from tests.support.gateway import crm_config


@pytest.fixture
async def crm():
    async with downstream() as system:
        yield system


@pytest.fixture
async def local(crm, tmp_path):
    """Makes an in-process `Reach` on the sample config, with the given keys laid over its `crm` connector."""
    async with AsyncExitStack() as stack:

        def make(**connector):
            reach = Reach.local(crm_config(crm.url, {"connectors": {"crm": connector}}), agent="support", data=tmp_path)
            stack.push_async_callback(reach.aclose)
            return reach

        yield make
