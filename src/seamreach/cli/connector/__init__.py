"""`seamreach connector`: for the author of a connector."""

import typer

from seamreach.cli.connector import new, run

connector = typer.Typer(help="Write and run a connector of your own.", no_args_is_help=True)
for command in (new.new, run.run):
    connector.command()(command)
