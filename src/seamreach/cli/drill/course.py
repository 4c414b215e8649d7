"""The steps of a drill, and the stand-in that acts them out behind the real pipeline."""

import asyncio
from collections import Counter
from statistics import median
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from seamreach.cli.drill.plan import Plan
from seamreach.governance.access.settings import Effect
from seamreach.reach.connector import BaseConnector, Context, Declarations
from seamreach.reach.errors import ReachError
from seamreach.reach.settings import ConnectorSettings
from seamreach.runtime.sandbox import Sandbox, sandbox, trusted_caller

NAME = "stand-in"
TIMEOUTS_PER_STEP = 3


class Condition(NamedTuple):
    name: str
    delay: float = 0.02
    """As a share of the timeout."""
    fails_every: int = 0
    is_down: bool = False


COURSE = (
    Condition("healthy"),
    Condition("slow", 0.4),
    Condition("slower", 0.75),
    Condition("too slow", 1.5),
    Condition("recovered"),
    Condition("flaky", fails_every=3),
    Condition("down", is_down=True),
    Condition("back up"),
)


class Step(msgspec.Struct, kw_only=True):
    """Its times are as they would be at full length."""

    name: str
    system: str
    outcomes: dict[str, int]
    attempts: int
    retried: int
    """Calls that had more than one attempt."""
    median_ms: int
    slowest_ms: int
    first_ok_ms: int | None
    """From the step's start until the first call that succeeded was sent."""
    breaker: str


class StandInSettings(ConnectorSettings, frozen=True, kw_only=True):
    action: str
    effect: Effect


class StandIn(BaseConnector):
    Settings = StandInSettings
    settings: StandInSettings
    condition: Condition
    attempts: Counter[str]

    def declare_actions(self) -> Declarations:
        return {self.settings.action: {"effect": self.settings.effect, "params": {"properties": {"call": {}}}}}

    async def invoke(self, action: str, params: dict[str, Any], context: Context) -> None:
        self.attempts[context.request_id] += 1
        condition, number = self.condition, self.attempts.total()
        if condition.is_down:
            context.may_have_run = False
            raise ConnectionRefusedError
        await asyncio.sleep(condition.delay * (self.settings.timeout_ms or 0) / 1000)
        if condition.fails_every and number % condition.fails_every == 0:
            raise ReachError("upstream_failed", "HTTP 503", retryable=True, upstream_status=503)


async def run_course(plan: Plan, *, calls: int) -> list[Step]:
    async with sandbox({NAME: plan.section()}) as hosted:
        return [await _run_step(hosted, plan, condition, calls) for condition in COURSE]


async def _run_step(hosted: Sandbox, plan: Plan, condition: Condition, calls: int) -> Step:
    stand_in, caller = hosted.catalog.connectors[NAME], trusted_caller("drill")
    assert isinstance(stand_in, StandIn)
    stand_in.condition, stand_in.attempts = condition, Counter()
    breaker = hosted.services.systems.of(stand_in).breaker
    # Long enough for an open breaker to probe.
    length_s, began = max(TIMEOUTS_PER_STEP * plan.timeout_ms / 1000 / plan.speed, 2 * breaker.wait_s), monotonic()

    async def call(number: int) -> tuple[str, float, float]:
        await asyncio.sleep(length_s * number / calls)
        started, outcome = monotonic(), "ok"
        try:
            await hosted.invoke(plan.action, {"call": f"{condition.name} {number}"}, caller=caller)
        except ReachError as error:
            outcome = error.code
        return outcome, (started - began) * 1000 * plan.speed, (monotonic() - started) * 1000 * plan.speed

    outcomes, sent_ms, waits_ms = zip(*await asyncio.gather(*map(call, range(calls))), strict=True)
    return Step(
        name=condition.name,
        system=_in_words(condition, plan),
        outcomes=dict(Counter(outcomes).most_common()),
        attempts=stand_in.attempts.total(),
        retried=sum(count > 1 for count in stand_in.attempts.values()),
        median_ms=round(median(waits_ms)),
        slowest_ms=round(max(waits_ms)),
        first_ok_ms=round(sent_ms[outcomes.index("ok")]) if "ok" in outcomes else None,
        breaker="open" if breaker.is_open else "closed",
    )


def duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{round(milliseconds / 1000, 1):g} s"


def _in_words(condition: Condition, plan: Plan) -> str:
    if condition.is_down:
        return "refuses connections"
    if condition.fails_every:
        return f"fails 1 in {condition.fails_every}"
    return f"answers in {duration(condition.delay * plan.timeout_ms)}"
