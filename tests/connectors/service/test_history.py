import time

from seamreach import Gateway
from seamreach.connectors.service import history
from seamreach.connectors.service.protocol import Registration
from seamreach.reach.upkeep import Upkeep


async def test_retention_keeps_running_instances_and_each_connectors_last_entry(tmp_path, monkeypatch):
    events = [
        ("running", "registered"), ("old", "registered"), ("old", "left"), ("last", "registered"), ("last", "expired"),
    ]  # fmt: skip
    async with Gateway({}, data=tmp_path) as gateway:
        store, now = gateway.resources.store, time.time()
        for name, event in events:
            instance = Registration(id=name, address="http://127.0.0.1:1", actions={})
            await store.transact(history.noting("shop", event, instance))
        for days, kept in ((89, events), (91, [events[0], events[-1]])):
            monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
            await gateway.resources.shared(Upkeep).expire()
            assert [(each.instance.id, each.event) for each in await history.latest(store, "shop", count=9)] == kept
