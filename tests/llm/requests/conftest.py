import pytest

from tests.llm.requests.wire import Wire
from tests.support.downstream import downstream


@pytest.fixture
async def wire():
    async with downstream() as server:
        wire = Wire(server)
        yield wire
        await wire.aclose()
