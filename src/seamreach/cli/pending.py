"""`seamreach pending`."""

import typer

pending = typer.Typer()
