"""The admin API. Its routes take a bearer key and never a cookie, so no other site can act through a browser."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from typing import TypeVar

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from seamreach.core import exact_json
from seamreach.core.errors import SeamreachError
from seamreach.core.store import Store, StoreError
from seamreach.governance.access.callers import Operator
from seamreach.governance.access.keys import KeyInfo, KeyRequest, KeyRequestError
from seamreach.governance.access.settings import Level
from seamreach.governance.audit import Record
from seamreach.governance.audit.activity import Totals
from seamreach.governance.audit.records import Blame, blame
from seamreach.governance.audit.search import RecordPage, RecordQuery, search
from seamreach.reach.errors import ReachError
from seamreach.reach.writes.inbox import Inbox, Item, Page, Ruling
from seamreach.runtime.gateway import Gateway
from seamreach.runtime.operations import activity
from seamreach.runtime.operations.changes import Author, record_change, switch_agent, switch_connector
from seamreach.runtime.operations.states import (
    ActionState,
    AgentStates,
    SystemStates,
    action_states,
    agent_states,
    system_states,
)
from seamreach.server.asgi import json_response, read_body
from seamreach.server.auth import key_in, require_operator

T = TypeVar("T")

MAX_BODY_BYTES = 16_000
_RULING_ADVICE = 'Send {"verdict": …}, with approved, rejected, happened or not_happened.'


@dataclass(frozen=True)
class AdminRequest:
    """A request from an authenticated operator. Indexing it gives a parameter of its path."""

    gateway: Gateway
    http: Request
    operator: Operator

    def __getitem__(self, name: str) -> str:
        value: str = self.http.path_params[name]
        if "\0" in value or len(value) > 512:
            raise ReachError("not_found", f"Nothing has such a {name}.")
        return value

    def query(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(dict(self.http.query_params), kind, strict=False)
        except msgspec.ValidationError as error:
            raise ReachError("invalid_request", f"The query is not valid: {str(error)[:300]}.") from None

    async def body(self, kind: type[T], *, advice: str = "") -> T:
        try:
            return exact_json.decoder(kind)(await read_body(self.http.receive, MAX_BODY_BYTES) or b"{}")
        except (ValueError, RecursionError) as error:
            raise ReachError(
                "invalid_request", f"The request is not valid: {str(error)[:300]}. {advice}".strip()
            ) from None

    @property
    def author(self) -> Author:
        return Author(self.operator.name, "http")


Handler = Callable[[AdminRequest], Awaitable[object]]


def operator_route(
    gateway: Gateway, path: str, handler: Handler, *, post: Level | None = None, level: Level = "viewer"
) -> Route:
    """A GET for operators of `level`, or a POST for those of the level `post`. Its answer is never cached."""

    @wraps(handler)
    async def endpoint(request: Request) -> Response:
        operator = await require_operator(request.scope, gateway.snapshot.directory, at_least=post or level)
        answer = await handler(AdminRequest(gateway, request, operator))
        response = answer if isinstance(answer, Response) else json_response(answer)
        response.headers.update({"cache-control": "no-store", "x-content-type-options": "nosniff"})
        return response

    return Route(path, endpoint, methods=["POST" if post else "GET"])


def routes(gateway: Gateway) -> list[Route]:
    route = partial(operator_route, gateway)
    views: list[Handler] = [me, outcomes, attention, overview, usage, calls, systems, agents, actions, config, pending]
    return [
        *(route(f"/admin/{view.__name__}", view) for view in views),
        route("/admin/calls/{request_id:path}", call),
        route("/admin/traces/{trace_id:path}", trace),
        route("/admin/pending/{id}", decide, post="approver"),
        route("/admin/agents/{agent:path}/suspend", suspend, post="admin"),
        route("/admin/agents/{agent:path}/resume", resume, post="admin"),
        route("/admin/connectors/{connector}/drain", drain, post="admin"),
        route("/admin/connectors/{connector}/restore", restore, post="admin"),
        route("/admin/keys", list_keys, level="admin"),
        route("/admin/keys", create_key, post="admin"),
        route("/admin/keys/{name}/revoke", revoke_key, post="admin"),
    ]


async def me(request: AdminRequest) -> dict[str, str]:
    """The operator whose key this is."""
    return {"name": request.operator.name, "level": request.operator.level}


async def outcomes(request: AdminRequest) -> dict[str, Blame]:
    """Whose doing each outcome is. Any that is not listed is `failed`."""
    return {code: blame(code) for code in activity.outcome_codes()}


async def attention(request: AdminRequest) -> dict[str, int | bool]:
    """How much waits in the inbox, and whether the config's latest edit was rejected."""
    counts = await Inbox(request.gateway.services.store).counts()
    return {"pending": sum(counts.values()), "config_rejected": bool(request.gateway.source.rejection)}


async def overview(request: AdminRequest) -> activity.Overview:
    """Calls, latency and spend over the last `hours`."""
    return await activity.overview(await _store(request), request.query(activity.OverviewQuery))


async def usage(request: AdminRequest) -> list[Totals]:
    """Calls, tokens and cost `by` agent, user, model or action, over the last `days`."""
    return await activity.usage(await _store(request), request.query(activity.UsageQuery))


async def calls(request: AdminRequest) -> RecordPage:
    """Records, the latest first, by request_id, trace_id, agent, action, outcome or kind."""
    return await search(await _store(request), request.query(RecordQuery))


async def call(request: AdminRequest) -> list[Record]:
    """The records of one request id."""
    return await request.gateway.services.audit.by_request(request["request_id"])


async def trace(request: AdminRequest) -> list[Record]:
    """The records of one trace."""
    return await request.gateway.services.audit.by_trace(request["trace_id"])


async def systems(request: AdminRequest) -> SystemStates:
    """Each connector's and model's health, and who is causing its load."""
    await _store(request)
    return await system_states(request.gateway)


async def agents(request: AdminRequest) -> AgentStates:
    """Each agent's grants and budgets, or only those with this `name`."""
    await _store(request)
    return await agent_states(request.gateway, named=request.http.query_params.get("name", ""))


async def actions(request: AdminRequest) -> list[ActionState]:
    """Every action, or those that one `agent` may call."""
    try:
        return action_states(request.gateway.snapshot, request.http.query_params.get("agent"))
    except SeamreachError as error:
        raise ReachError("not_found", str(error)) from None


async def config(request: AdminRequest) -> dict[str, object]:
    """The version of the config in force on this worker, and why its latest edit was rejected."""
    gateway = request.gateway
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


async def _store(request: AdminRequest) -> Store:
    """The store, once this worker's latest records are in it."""
    with suppress(StoreError):
        await request.gateway.services.audit.flush()
    return request.gateway.services.store


class _InstanceChoice(Struct, forbid_unknown_fields=True):
    """The instance of a connector to drain or restore."""

    instance: str | None = None
    """By default, all of them."""


async def suspend(request: AdminRequest) -> dict[str, bool]:
    """Refuses every new call of an agent."""
    return await switch_agent(request.gateway, request["agent"], suspend=True, by=request.author)


async def resume(request: AdminRequest) -> dict[str, bool]:
    """Lets a suspended agent call again."""
    return await switch_agent(request.gateway, request["agent"], suspend=False, by=request.author)


async def drain(request: AdminRequest) -> dict[str, list[str]]:
    """Sends no new call to an `instance` of a connector, or to any. Running calls finish."""
    instance = (await request.body(_InstanceChoice)).instance
    return await switch_connector(request.gateway, request["connector"], instance, drain=True, by=request.author)


async def restore(request: AdminRequest) -> dict[str, list[str]]:
    """Undoes a drain."""
    instance = (await request.body(_InstanceChoice)).instance
    return await switch_connector(request.gateway, request["connector"], instance, drain=False, by=request.author)


async def pending(request: AdminRequest) -> Page:
    """What waits for a person, oldest first."""
    after = request.http.query_params.get("after", "").replace("\0", "")
    return await Inbox(request.gateway.services.store).page(after)


async def decide(request: AdminRequest) -> Item:
    """Approves or rejects a call, or settles an unknown outcome."""
    services, ruling = request.gateway.services, await request.body(Ruling, advice=_RULING_ADVICE)
    ruling.note = ruling.note and services.secrets.redactor.redact(ruling.note).replace("\0", "")
    own_agents = await request.gateway.snapshot.directory.signatures.agents_signing_with(key_in(request.http.scope))
    return await Inbox(services.store).decide(
        request["id"], ruling, request.operator, via="http", own_agents=own_agents
    )


async def list_keys(request: AdminRequest) -> list[KeyInfo]:
    """Every stored key, without its secret."""
    return await request.gateway.snapshot.directory.stored.all()


async def create_key(request: AdminRequest) -> KeyInfo:
    """Makes a key. This answer is the only place that it is ever shown."""
    snapshot, wanted = request.gateway.snapshot, await request.body(KeyRequest)
    try:
        issued = await snapshot.directory.stored.create(wanted, snapshot.config.access, by=request.operator.name)
    except KeyRequestError as error:
        raise ReachError("invalid_request", f"No key was made: {error}") from None
    record_change(
        request.gateway, "create key", request.author, name=issued.name, kind=issued.kind, holder=issued.holder
    )
    return issued


async def revoke_key(request: AdminRequest) -> KeyInfo:
    """Revokes a key, on every node within a second."""
    directory = request.gateway.snapshot.directory
    try:
        revoked = await directory.stored.revoke(request["name"], by=request.operator.name)
    except KeyRequestError as error:
        raise ReachError("not_found", f"Nothing was revoked: {error}") from None
    record_change(request.gateway, "revoke key", request.author, name=revoked.name)
    await directory.catch_up()
    return revoked
