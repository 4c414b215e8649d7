"""`seamreach drill`: shows what an action's timeout, retries and breaker do as its system gets worse."""

from typing import Annotated

import typer

from seamreach.cli.options import ConfigOption, JsonOption, config_files


def drill(
    action: Annotated[str, typer.Argument(metavar="ACTION", help="Such as crm.contact.read.")],
    calls: Annotated[int, typer.Option(min=5, max=1000, metavar="N", help="Calls in each step.")] = 30,
    speed: Annotated[
        float | None,
        typer.Option(min=0.1, max=1000, metavar="N", help="How much faster the clock runs. 1 is real time."),
    ] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Show what agents get as a stand-in system slows and breaks."""
    from seamreach.cli.drill.course import run_course
    from seamreach.cli.drill.plan import plan_for
    from seamreach.cli.drill.report import print_heading, print_steps
    from seamreach.cli.terminal import print_json, run
    from seamreach.runtime.config import read_config

    plan = run(plan_for(action, read_config(config_files(config)), speed=speed))
    if not json:
        print_heading(plan, calls=calls)
    steps = run(run_course(plan, calls=calls))
    if json:
        print_json({"plan": plan, "steps": steps})
    else:
        print_steps(plan, steps)
