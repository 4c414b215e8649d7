import pytest

from tests.support.downstream import downstream


@pytest.fixture
async def system():
    async with downstream() as running:
        yield running


@pytest.fixture
def action(connect, system):
    """Makes a function that calls the one action that the given keys describe."""

    async def make(connector=None, **keys):
        section = {"type": "http", "base_url": system.url, "actions": {"api.act": {"path": "/things"} | keys}}
        reach = await connect("api", section | (connector or {}))
        return lambda **params: reach.invoke("api.act", params)

    return make
