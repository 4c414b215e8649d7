"""`seamreach import`: turns what another tool already knows into a config to review."""

from importlib import import_module
from pkgutil import iter_modules

import typer

importing = typer.Typer(help="Turn another tool's file into a config to review.", no_args_is_help=True)
for name in ("openapi", "mcp", "litellm"):
    if name in {module.name for module in iter_modules(__path__)}:
        importing.command(name)(getattr(import_module(f"{__name__}.{name}"), name))
