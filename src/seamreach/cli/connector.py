"""`seamreach connector`."""

import typer

connector = typer.Typer(help="Write and run a connector of your own.")
