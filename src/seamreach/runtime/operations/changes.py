"""An operator's changes, and the record that each leaves.

A suspension or a drain takes effect here at once, and on every other node within a second.
"""

from datetime import UTC, datetime
from getpass import getuser
from typing import TYPE_CHECKING, NamedTuple, Self

from seamreach.core.errors import suggest
from seamreach.governance.access.settings import KEY_CALLER, OIDC_CALLER
from seamreach.governance.audit import Record, new_request_id
from seamreach.reach.errors import ReachError

if TYPE_CHECKING:
    from seamreach.runtime.gateway import Gateway


class Author(NamedTuple):
    """The operator who makes a change, and the entry point through which it came."""

    name: str
    via: str

    @classmethod
    def local(cls) -> Self:
        """Whoever runs a command on the store itself."""
        try:
            return cls(getuser(), "local")
        except (KeyError, OSError):  # a container's user may have no name
            return cls("command line", "local")

    def record(self, action: str, **params: object) -> Record:
        return Record(
            request_id=new_request_id(),
            kind="operator",
            via=self.via,
            started_at=datetime.now(UTC),
            operator=self.name,
            action=action,
            params=params,
        )


async def switch_agent(gateway: "Gateway", agent: str, *, suspend: bool, by: Author) -> dict[str, bool]:
    controls, directory = gateway.services.controls, gateway.snapshot.directory
    known = directory.callers.keys() | controls.suspended.keys()
    if agent.startswith(KEY_CALLER):  # an agent's own key calls under the agent's name
        known |= {KEY_CALLER + key.name for key in await directory.stored.all() if key.kind == "role"}
    if agent not in known and not agent.startswith(OIDC_CALLER):  # nothing lists a provider's subjects
        raise ReachError("not_found", f'There is no agent "{agent}". {suggest(agent, known)}')
    record_change(gateway, "suspend" if suspend else "resume", by, agent=agent)
    await controls.suspend(agent, by=by.name if suspend else None)
    return {"suspended": suspend}


async def switch_connector(
    gateway: "Gateway", connector: str, instance: str | None, *, drain: bool, by: Author
) -> dict[str, list[str]]:
    """Drains or restores one instance of a connector or, without `instance`, all that it has now."""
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


def record_change(gateway: "Gateway", action: str, by: Author, **params: object) -> None:
    gateway.services.audit.add(by.record(action, **params), gateway.services.secrets.redactor.redact)
