import time

from seamreach import Gateway
from seamreach.runtime.connector_services.protocol import Registration
from seamreach.runtime.connector_services.registry import noting


async def test_retention_keeps_running_instances_and_each_connectors_last_entry(tmp_path, monkeypatch):
    events = [
        ("running", "registered"), ("old", "registered"), ("old", "left"), ("last", "registered"), ("last", "expired"),
    ]  # fmt: skip
    async with Gateway({}, data=tmp_path) as gateway:
        store, now = gateway.services.store, time.time()
        for name, event in events:
            instance = Registration(id=name, address="http://127.0.0.1:1", actions={})
            await store.transact(noting("shop", event, instance))
        for days, kept in ((89, events), (91, [events[0], events[-1]])):
            monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
            await gateway.services.upkeep.expire()
            history = await gateway.services.registry.history("shop", count=9)
            assert [(each.instance.id, each.event) for each in history] == kept
