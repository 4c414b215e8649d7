"""What the demo does, scene by scene."""

import signal
from contextlib import aclosing
from pathlib import Path

from seamreach.agent.events import Done
from seamreach.agent.loop import Agent
from seamreach.cli.demo import screen
from seamreach.cli.demo.stage import AGENT, staged
from seamreach.cli.terminal import out
from seamreach.errors import SeamreachError
from seamreach.llm.serialize import to_json
from seamreach.reach.errors import ReachError
from seamreach.runtime.reach import Reach
from seamreach.runtime.seam import Seam
from seamreach.server.run import stop_signal

SYSTEM = (
    "You work support tickets. Read the ticket, check its claim against the customer's payments, and put it right "
    "with your tools. Say in one sentence what you are doing at each step, and end with what was done."
)
TASK = "Work ticket T-1042."
READING_PACE_S = 0.03
# Closing the window, too, must remove the temporary folder.
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


async def tell(*, model: str | None, model_config: list[Path], once: bool) -> None:
    watched = out.file.isatty()
    async with (
        staged(pace_s=READING_PACE_S if watched else 0) as stage,
        Seam(model_config if model else stage.config) as seam,
        Reach(stage.gateway_url, key=stage.agent_key) as reach,
    ):
        screen.introduce(stage, model=model)

        screen.scene(1, "An agent works a ticket", f'{AGENT} is told "{TASK}" Its granted actions are its tools.')
        out.print()
        done = await _work(Agent(seam, system=SYSTEM, reach=reach, model=model, max_steps=10))

        screen.scene(2, "The gateway decides", "With the same key, one call that is granted and one that is not.")
        out.print()
        for action in ("crm.customer.read", "crm.customer.delete"):
            await _call(reach, action, {"id": "C-10086"}, trace_id=done.trace_id)

        screen.scene(3, "One trace shows it all", "Every call has a record, whether or not it was allowed.")
        screen.show_trace(await stage.gateway.resources.audit.by_trace(done.trace_id))

        if watched and not once:
            with stop_signal(STOP_SIGNALS) as stopped:
                screen.suggest_while_serving(stage, trace_id=done.trace_id)
                await stopped.wait()
        else:
            screen.suggest_afterwards()


async def _work(agent: Agent) -> Done:
    with screen.RunPrinter() as printer:
        async with aclosing(agent.stream(TASK)) as events:
            async for event in events:
                printer.show(event)
    assert isinstance(event, Done)
    if event.reason != "stop":
        raise SeamreachError(event.problem)
    return event


async def _call(reach: Reach, action: str, params: dict[str, str], *, trace_id: str) -> None:
    screen.show_call(action, to_json(params))
    try:
        screen.show_outcome(to_json(await reach.invoke(action, params, trace_id=trace_id)), is_error=False)
    except ReachError as error:
        screen.show_outcome(str(error), is_error=True)
