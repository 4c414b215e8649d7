"""`seamreach chat`: the agent loop in a terminal."""

from contextlib import ExitStack
from typing import Annotated

import typer

from seamreach.cli.options import (
    ConfigOption,
    DataOption,
    ModelOption,
    SystemOption,
    config_files,
    data_folder,
)

APPROVAL_WAIT_S = 3600


def chat(
    model: ModelOption = None,
    system: SystemOption = None,
    session: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep the chat under this name, or go on with it.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Give the model this agent's actions.")] = None,
    config: ConfigOption = None,
    data: DataOption = None,
) -> None:
    """Talk with a model, which may use an agent's actions."""
    from seamreach import sync
    from seamreach.cli.dialogue import Dialogue

    files = config_files(config, required=agent is not None)
    with ExitStack() as stack:
        seam = stack.enter_context(sync.Seam(files))
        reach = None if agent is None else stack.enter_context(sync.Reach.local(files, agent=agent, data=data))
        actions = [action.name for action in reach.actions()] if reach else []
        sessions = None if session is None else data_folder(config, data) / "sessions"
        talker = sync.Agent(seam, reach=reach, system=system, sessions=sessions, approval_wait=APPROVAL_WAIT_S)
        Dialogue(seam, talker, model=model, session=session).hold(actions)
