"""What any operator may look at."""

from contextlib import suppress
from typing import Any

from starlette.routing import Route

from seamreach.core.errors import SeamreachError
from seamreach.core.store import Store, StoreError
from seamreach.governance.audit import Record
from seamreach.governance.audit.activity import Totals
from seamreach.governance.audit.records import Blame, blame
from seamreach.governance.audit.search import RecordPage, RecordQuery, search
from seamreach.reach.errors import ReachError
from seamreach.reach.writes.inbox import Inbox
from seamreach.runtime.gateway import Gateway
from seamreach.runtime.operations import activity
from seamreach.runtime.operations.actions import ActionState, action_states
from seamreach.runtime.operations.agents import AgentStates, agent_states
from seamreach.runtime.operations.outcomes import CODES
from seamreach.runtime.operations.systems import SystemStates, system_states
from seamreach.server.admin.routing import Asked, Handler, operator_route


async def me(asked: Asked) -> dict[str, str]:
    """The operator whose key this is."""
    return {"name": asked.operator.name, "level": asked.operator.level}


async def outcomes(asked: Asked) -> dict[str, Blame]:
    """Whose doing each outcome is. Any that is not listed is `failed`."""
    return {code: blame(code) for code in CODES}


async def attention(asked: Asked) -> dict[str, int | bool]:
    """How much waits in the inbox, and whether the config's latest edit was rejected."""
    counts = await Inbox(asked.gateway.services.store).counts()
    return {"pending": sum(counts.values()), "config_rejected": bool(asked.gateway.source.rejection)}


async def overview(asked: Asked) -> activity.Overview:
    """Calls, latency and spend over the last `hours`."""
    return await activity.overview(await _store(asked), asked.query(activity.Span))


async def usage(asked: Asked) -> list[Totals]:
    """Calls, tokens and cost `by` agent, user, model or action, over the last `days`."""
    return await activity.usage(await _store(asked), asked.query(activity.UsageQuery))


async def calls(asked: Asked) -> RecordPage:
    """Records, the latest first, by request_id, trace_id, agent, action, outcome or kind."""
    return await search(await _store(asked), asked.query(RecordQuery))


async def call(asked: Asked) -> list[Record]:
    """The records of one request id."""
    return await asked.gateway.services.audit.by_request(asked["request_id"])


async def trace(asked: Asked) -> list[Record]:
    """The records of one trace."""
    return await asked.gateway.services.audit.by_trace(asked["trace_id"])


async def systems(asked: Asked) -> SystemStates:
    """Each connector's and model's health, and who is causing its load."""
    await _store(asked)
    return await system_states(asked.gateway)


async def agents(asked: Asked) -> AgentStates:
    """Each agent's grants and budgets, or only those with this `name`."""
    await _store(asked)
    return await agent_states(asked.gateway, named=asked.request.query_params.get("name", ""))


async def actions(asked: Asked) -> list[ActionState]:
    """Every action, or those that one `agent` may call."""
    try:
        return action_states(asked.gateway.snapshot, asked.request.query_params.get("agent"))
    except SeamreachError as error:
        raise ReachError("not_found", str(error)) from None


async def config(asked: Asked) -> dict[str, Any]:
    """The version of the config in force on this worker, and why its latest edit was rejected."""
    gateway = asked.gateway
    source, snapshot = gateway.source, gateway.snapshot
    return {
        "version": source.version,
        "applied_at": source.applied_at,
        "files": list(map(str, source.files)),
        "rejection": source.rejection and gateway.services.secrets.redactor.redact(source.rejection),
        "store": "postgres" if snapshot.config.runtime.cluster else "sqlite",
        "workers": sorted(key.partition("/")[2] for key in gateway.services.membership.nodes),
        "providers": list(snapshot.config.seam.providers),
        "models": list(snapshot.config.seam.models),
        "connectors": list(snapshot.catalog.connectors),
        "actions": len(snapshot.catalog.actions),
        "agents": len(snapshot.directory.callers),
    }


async def _store(asked: Asked) -> Store:
    """With this worker's latest records in it."""
    with suppress(StoreError):
        await asked.gateway.services.audit.flush()
    return asked.gateway.services.store


def routes(gateway: Gateway) -> list[Route]:
    named: list[Handler] = [me, outcomes, attention, overview, usage, calls, systems, agents, actions, config]
    return [
        *(operator_route(gateway, f"/admin/{view.__name__}", view) for view in named),
        operator_route(gateway, "/admin/calls/{request_id:path}", call),
        operator_route(gateway, "/admin/traces/{trace_id:path}", trace),
    ]
