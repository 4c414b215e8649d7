"""The journey of a call. Every entry point goes through `Pipeline.run`.

The audit record opens, the action is looked up by its exact name, `STAGES` run in order around the connector, and
the record closes.
"""

from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import msgspec

from seamreach.governance.access.callers import Caller
from seamreach.reach.call import Call, Handler, Route, Stage
from seamreach.reach.catalog import Catalog
from seamreach.reach.errors import ReachError
from seamreach.reach.resources import Resources
from seamreach.reach.stages import (
    approval,
    attempt,
    audit,
    breaker,
    budget,
    cache,
    claim,
    deadline,
    degradation,
    duplicate,
    fixed,
    grant,
    identity,
    lookup,
    params,
    policy,
    rate,
    recording,
    result,
    share,
    standing,
)
from seamreach.reach.writes.ledger import Ledger

MAX_CHAINS = 20_000
STAGES: tuple[Stage, ...] = (
    standing.stage,
    grant.stage,
    identity.stage,
    fixed.stage,
    params.stage,
    deadline.stage,
    duplicate.stage,
    policy.stage,
    approval.stage,
    cache.stage,
    degradation.stage,  # on the way back: it names the alternatives
    budget.stage,
    rate.stage,
    share.stage,
    breaker.stage,
    claim.stage,
    recording.stage,
    result.stage,  # on the way back, so that the claim stores what the agent is given
)


class Pipeline:
    """Belongs to one snapshot of the config, as do the chains that it keeps."""

    def __init__(self, catalog: Catalog, resources: Resources) -> None:
        self._catalog = catalog
        self._resources = resources
        self._chains: dict[tuple[Caller, str], Handler] = {}
        catalog.on_change = self._chains.clear

    def run(self, caller: Caller, call: Call) -> Awaitable[msgspec.Raw]:
        """Gives the result as JSON, or raises `ReachError`."""
        chain = self._chains.get((caller, call.envelope.action)) or self._compose(caller, call.envelope.action)
        return chain(call)

    async def refuse(self, caller: Caller | None, call: Call, error: ReachError) -> NoReturn:
        """Records and raises the refusal of a request that never became a call: it was malformed, or had no key."""

        def refusal(call: Call) -> NoReturn:
            call.decide("request", "refused")
            raise error

        await audit.recorded(refusal, caller, self._resources)(call)
        raise error

    async def deliver(self, calls: Iterable[Call]) -> None:
        """The results of these calls, which were kept back, now go to their caller."""
        if undelivered := [call.undelivered.pop() for call in calls if call.undelivered]:
            await self._resources.shared(Ledger).deliver(undelivered)

    @contextmanager
    def keeping_open(self, names: Iterable[str]) -> Iterator[None]:
        """For calls that are yet to come: a change of config does not close these actions' connectors meanwhile."""
        connectors = [action.connector for action in map(self._catalog.actions.get, names) if action]
        for connector in connectors:
            connector.calls_running += 1
        try:
            yield
        finally:
            for connector in connectors:
                connector.calls_running -= 1

    def _compose(self, caller: Caller, name: str) -> Handler:
        action = self._catalog.actions.get(name)
        if action is None:  # not kept, as callers can invent names without end
            return audit.recorded(lookup.not_found(caller, self._catalog), caller, self._resources)
        route = Route(caller, action, self._catalog, action.resources)
        chain = attempt.handler(route)
        for stage in reversed(STAGES):
            chain = stage(route, chain)
        if len(self._chains) >= MAX_CHAINS:  # callers with a token come and go without end
            del self._chains[next(iter(self._chains))]
        chain = self._chains[caller, name] = audit.recorded(chain, caller, route.resources)
        return chain
