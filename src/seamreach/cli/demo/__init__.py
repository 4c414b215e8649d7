"""`seamreach demo`: an agent works a support ticket through a real gateway, with no key and no set-up."""

from typing import Annotated

import typer

from seamreach.cli.options import ConfigOption, config_files
from seamreach.cli.terminal import run


def demo(
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", metavar="MODEL", help="A real model, in place of the scripted one."),
    ] = None,
    config: ConfigOption = None,
    once: Annotated[bool, typer.Option("--once", help="Exit at the end, as it does without a terminal.")] = False,
) -> None:
    """Watch an agent work a support ticket through the gateway.

    Then find the cause of an incident in the console. It needs no key, and leaves nothing behind.
    The config is read only to find --model.
    """
    from seamreach.cli.demo.story import tell

    run(tell(model=model, model_config=config_files(config, required=False), once=once))
