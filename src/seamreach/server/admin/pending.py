"""Approvals and unknown outcomes."""

from starlette.routing import Route

from seamreach.reach.writes.inbox import Inbox, Item, Page, Ruling
from seamreach.runtime.gateway import Gateway
from seamreach.server.admin.routing import Asked, operator_route
from seamreach.server.auth import key_in

_ADVICE = 'Send {"verdict": …}, with approved, rejected, happened or not_happened.'


async def page(asked: Asked) -> Page:
    """What waits for a person, oldest first."""
    after = asked.request.query_params.get("after", "").replace("\0", "")
    return await Inbox(asked.gateway.services.store).page(after)


async def decide(asked: Asked) -> Item:
    """Approves or rejects a call, or settles an unknown outcome."""
    services, ruling = asked.gateway.services, await asked.body(Ruling, advice=_ADVICE)
    ruling.note = ruling.note and services.secrets.redactor.redact(ruling.note).replace("\0", "")
    own_agents = await asked.gateway.snapshot.directory.signatures.agents_signing_with(key_in(asked.request.scope))
    return await Inbox(services.store).decide(asked["id"], ruling, asked.operator, via="http", own_agents=own_agents)


def routes(gateway: Gateway) -> list[Route]:
    return [
        operator_route(gateway, "/admin/pending", page),
        operator_route(gateway, "/admin/pending/{id}", decide, post="approver"),
    ]
