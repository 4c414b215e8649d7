"""Suspends agents and drains connectors. Each takes effect here at once, and on every other node within a second."""

from typing import Any

from seamreach.core.errors import suggest
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway
from seamreach.runtime.operations.changes import Author


async def switch_agent(gateway: Gateway, agent: str, *, suspend: bool, by: Author) -> dict[str, bool]:
    controls, directory = gateway.services.controls, gateway.snapshot.directory
    known = directory.callers.keys() | controls.suspended.keys()
    if agent.startswith("key:"):  # an agent's own key calls under the agent's name
        known |= {f"key:{key.name}" for key in await directory.stored.all() if key.kind == "role"}
    if agent not in known and not agent.startswith("oidc:"):  # nothing lists a provider's subjects
        raise ReachError("not_found", f'There is no agent "{agent}". {suggest(agent, known)}')
    record_change(gateway, "suspend" if suspend else "resume", by, agent=agent)
    await controls.suspend(agent, by=by.name if suspend else None)
    return {"suspended": suspend}


async def switch_connector(
    gateway: Gateway, connector: str, instance: str | None, *, drain: bool, by: Author
) -> dict[str, list[str]]:
    """Without `instance`, all that the connector has now."""
    systems = gateway.services.systems.by_name
    if connector not in systems:
        raise ReachError("not_found", f'There is no connector "{connector}". {suggest(connector, systems)}')
    instances = list(systems[connector].instances)
    if instance is not None:
        if instance not in instances:
            raise ReachError("not_found", f"{connector} has no such instance. {suggest(instance[:300], instances)}")
        instances = [instance]
    if not instances:
        raise ReachError("not_found", f"{connector} has no instance now, so nothing was changed.")
    record_change(gateway, "drain" if drain else "restore", by, connector=connector, instances=instances)
    for each in instances:
        await gateway.services.controls.drain(connector, each, by=by.name if drain else None)
    return {"drained" if drain else "restored": instances}


def record_change(gateway: Gateway, action: str, by: Author, **params: Any) -> None:
    gateway.services.audit.add(by.record(action, **params), gateway.services.secrets.redactor.redact)
