import aiohttp
import pytest

from seamreach.testing import ScriptedProvider
from seamreach.testing.protocols import PROTOCOLS
from tests.server.models.clients import KEY, served


@pytest.fixture
async def provider():
    async with ScriptedProvider() as provider:
        yield provider


@pytest.fixture
def providers(provider):
    """One for each protocol, named `via-` and the protocol."""
    return {f"via-{protocol}": provider.config(protocol) for protocol in PROTOCOLS}


@pytest.fixture
async def gateway(tmp_path, providers):
    async with served(tmp_path, providers) as gateway:
        yield gateway


@pytest.fixture
async def http(gateway):
    async with aiohttp.ClientSession(gateway.url, headers={"authorization": f"Bearer {KEY}"}) as session:
        yield session
