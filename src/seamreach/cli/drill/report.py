"""A drill's table, and what to learn from it."""

from collections.abc import Iterator

from rich import box
from rich.table import Table

from seamreach.cli.drill.course import COURSE, Step, duration
from seamreach.cli.drill.plan import Plan
from seamreach.cli.terminal import err, harmless, out


def print_heading(plan: Plan, *, calls: int) -> None:
    breaker = plan.breaker
    out.print(
        harmless(f"{plan.action} ({plan.effect}):", "bold"),
        f"timeout {duration(plan.timeout_ms)}, retries {plan.retries}. The breaker opens after "
        f"{breaker.consecutive_failures} failures in a row, or over {breaker.failure_rate:.0%} of "
        f"{breaker.min_calls} or more calls.",
    )
    clock = "" if plan.speed == 1 else f" The clock runs {plan.speed:g} times as fast; times are shown at full length."
    err.print(f"{len(COURSE)} steps of {calls} calls, against a stand-in.{clock}", style="dim")


def print_steps(plan: Plan, steps: list[Step]) -> None:
    table = Table("The system", "Agents get", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("Attempts", "Median", "Slowest"):
        table.add_column(heading, justify="right")
    table.add_column("Breaker")
    for step in steps:
        outcomes = "\n".join(f"{count:>3} {outcome}" for outcome, count in step.outcomes.items())
        style = None if step.outcomes.keys() == {"ok"} else "yellow"
        waits = duration(step.median_ms), duration(step.slowest_ms)
        table.add_row(step.system, outcomes, str(step.attempts), *waits, step.breaker, style=style)
    out.print(table)
    for lesson in _lessons(plan, {step.name: step for step in steps}):
        out.print(f"- {lesson}")


def _lessons(plan: Plan, steps: dict[str, Step]) -> Iterator[str]:
    slower, late, flaky, down = (steps[name] for name in ("slower", "too slow", "flaky", "down"))
    if slower.outcomes.keys() == {"ok"}:
        yield f"Slowness alone trips nothing: agents waited {duration(slower.median_ms)}. timeout_ms sets the limit."
    else:
        yield f"Calls failed before the system was too slow: only {plan.max_concurrency} run at once (max_concurrency)."
    waited = late.outcomes.get("deadline_exceeded", 0) + late.outcomes.get("outcome_unknown", 0)
    if refused := late.outcomes.get("degraded"):
        yield f"Past the timeout, {waited} calls waited it out. Then the breaker refused {refused}, and sent nothing."
    else:
        yield f"Past the timeout, {waited} calls waited it out, and the breaker spared none. Lower its thresholds."
    if plan.effect == "write":
        unknown = sum(step.outcomes.get("outcome_unknown", 0) for step in steps.values())
        yield f"A write that was sent is never retried: {unknown} ended as outcome_unknown, for a person to settle."
    else:
        failed = sum(flaky.outcomes.values()) - flaky.outcomes.get("ok", 0)
        yield f"While the system was flaky, {flaky.retried} calls were retried, and {failed} failed."
    yield f"While it was down, {sum(down.outcomes.values())} calls made {down.attempts} attempts."
    if (back_ms := steps["back up"].first_ok_ms) is not None and down.breaker == "open":
        most = duration(max(plan.breaker.max_cooldown_ms, plan.breaker.cooldown_ms))
        yield f"Once it was back, calls resumed after {duration(back_ms)}. max_cooldown_ms keeps that to about {most}."
