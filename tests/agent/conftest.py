from contextlib import AsyncExitStack

import pytest

from seamreach import Agent, Seam
from seamreach.testing import ScriptedProvider


@pytest.fixture
async def scripted():
    """Makes an agent whose model follows a script, and gives it with its provider."""
    async with AsyncExitStack() as stack:

        async def make(script, *, protocol="openai-chat", **options):
            provider = await stack.enter_async_context(ScriptedProvider(script))
            seam = await stack.enter_async_context(Seam({"providers": {"test": provider.config(protocol)}}))
            return Agent(seam, model="test/model", **options), provider

        yield make
