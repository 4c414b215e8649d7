import pytest

from seamreach.reach.writes import claims
from tests.support.downstream import downstream


@pytest.fixture
async def crm(monkeypatch):
    monkeypatch.setattr(claims, "GRACE_S", 0.2)
    async with downstream() as system:
        yield system
