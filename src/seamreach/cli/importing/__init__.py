"""`seamreach import`: turns what another tool already knows into a config to review."""

import typer

from seamreach.cli.importing import litellm, mcp, openapi

import_ = typer.Typer(help="Turn another tool's file into a config to review.", no_args_is_help=True)
for command in (openapi.openapi, mcp.mcp, litellm.litellm):
    import_.command()(command)
