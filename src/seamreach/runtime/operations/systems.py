"""How each connector and model is doing, as this worker sees it, and who is causing its load."""

import time
from collections import defaultdict

from msgspec import Struct

from seamreach.core.store import StoreError
from seamreach.governance.audit.activity import MINUTE, Dimension, Totals, totals
from seamreach.governance.limits.breaker import Breaker
from seamreach.reach.connector import HealthReport
from seamreach.reach.health import System
from seamreach.runtime.gateway import Gateway

RECENT_S = 300
MAX_AGENTS = 20


class BreakerState(Struct):
    state: str
    reason: str | None
    retry_in_s: float


class InstanceState(Struct, kw_only=True):
    name: str
    weight: float
    state: str
    """`serving`, `drained`, `ejected` or `idle`, for a weight of 0."""
    running: int
    failed_checks: int
    probe_ms: float | None
    probe_problem: str | None
    report: HealthReport | None
    report_problem: str | None


class ConnectorState(Struct, kw_only=True):
    name: str
    type: str
    health: str
    """`up`, `impaired` or `down`."""
    problem: str | None
    breaker: BreakerState
    is_probed: bool
    instances: list[InstanceState]
    max_concurrency: int
    running: dict[str, int]
    waiting: dict[str, int]
    load: list[Totals]
    """The last five minutes on all nodes, by `agent`: the one that has kept it busiest first."""


class ModelState(Struct, kw_only=True):
    name: str
    provider: str
    health: str
    breaker: BreakerState
    load: list[Totals]


class SystemStates(Struct):
    connectors: list[ConnectorState]
    models: list[ModelState]


async def system_states(gateway: Gateway) -> SystemStates:
    services = gateway.services
    by_connector, by_model = await _load(gateway, "action", "system"), await _load(gateway, "model", "name")
    problems = services.discovery.problems
    connectors = [
        _connector(system, problems.get(name), by_connector[name]) for name, system in services.systems.by_name.items()
    ]
    known = {health.name: health for health in gateway.model_services.health.targets.values()}
    models = []
    for name in sorted((known.keys() | by_model.keys()) - {""}):
        health = known.get(name)
        breaker = health.breaker if health else Breaker()
        is_down = breaker.is_open or bool(health and health.is_down)
        state, provider = _health(is_down, by_model[name]), name.partition("/")[0]
        models.append(
            ModelState(name=name, provider=provider, health=state, breaker=_breaker(breaker), load=by_model[name])
        )
    return SystemStates(connectors, models)


async def _load(gateway: Gateway, kind: str, dimension: Dimension) -> dict[str, list[Totals]]:
    load: dict[str, list[Totals]] = defaultdict(list)
    try:
        by: list[Dimension] = [dimension, "agent"]
        rows = await totals(gateway.services.store, by, since=time.time() - RECENT_S, grain=MINUTE, kind=kind)
    except StoreError:  # what is in memory matters most just then
        return load
    for row in sorted(rows, key=lambda row: -row.busy_ms):
        if len(agents := load[row.of[dimension]]) < MAX_AGENTS:
            agents.append(row)
    return load


def _connector(system: System, problem: str | None, load: list[Totals]) -> ConnectorState:
    instances = [
        InstanceState(
            name=each.name,
            weight=each.weight,
            state="drained" if each.drained else "ejected" if each.ejected else "serving" if each.weight else "idle",
            running=each.running,
            failed_checks=each.failed_checks,
            probe_ms=each.probe_ms,
            probe_problem=each.probe_problem,
            report=each.report,
            report_problem=each.report_problem,
        )
        for each in system.instances.values()
    ]
    problem = problem or next((each.problem for each in system.instances.values() if each.problem), None)
    return ConnectorState(
        name=system.connector.name,
        type=system.connector.settings.type,
        health=_health(not system.is_available, load, has_problem=bool(problem or system.slots.waiting)),
        problem=system.breaker.reason if system.breaker.is_open else problem,
        breaker=_breaker(system.breaker),
        is_probed=system.connector.has_probe,
        instances=instances,
        max_concurrency=system.slots.size,
        running=dict(system.slots.running),
        waiting=system.slots.waiting,
        load=load,
    )


def _health(is_down: bool, load: list[Totals], *, has_problem: bool = False) -> str:
    is_failing = sum(row.failed for row in load) * 20 > sum(row.calls for row in load)
    return "down" if is_down else "impaired" if has_problem or is_failing else "up"


def _breaker(breaker: Breaker) -> BreakerState:
    return BreakerState(breaker.state, breaker.reason if breaker.is_open else None, round(breaker.wait_s, 1))
