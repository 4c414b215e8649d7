"""`seamreach keys`."""

import typer

keys = typer.Typer()
