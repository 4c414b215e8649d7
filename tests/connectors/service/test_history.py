import asyncio

from seamreach.reach.connectors.service import history
from seamreach.reach.connectors.service.protocol import Registration
from tests.support.stores import make_store, postgres_server  # noqa: F401


async def test_an_event_that_every_node_notes_is_kept_once(make_store):  # noqa: F811
    stores = [await make_store() for _ in range(3)]
    instance = Registration(id="a", address="http://127.0.0.1:1", actions={"shop.read": {}})
    for event in ("registered", "expired", "registered", "left", "expired"):
        await asyncio.gather(*(store.transact(history.noting("shop", event, instance)) for store in stores))
    entries = await history.latest(stores[0], "shop", count=10)
    assert [entry.event for entry in entries] == ["registered", "expired", "registered", "left"]
    assert entries[-1].instance == instance
