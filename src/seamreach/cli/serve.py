"""`seamreach serve`: runs the gateway until it is told to stop."""

from pathlib import Path
from typing import Annotated

import typer

from seamreach.cli.options import ConfigOption, DataOption, config_files
from seamreach.errors import SeamreachError


def serve(
    config: ConfigOption = None,
    data: DataOption = None,
    host: Annotated[str, typer.Option("--host", metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")] = 8080,
    workers: Annotated[int, typer.Option(min=1, metavar="N", help="Processes. Only 1 is supported.")] = 1,
) -> None:
    """Serve the config's actions over HTTP."""
    from seamreach.cli.terminal import run

    if workers != 1:
        raise SeamreachError("the gateway runs as one process. Use --workers 1, or leave the option out.")
    run(_serve(config_files(config), data=data, host=host, port=port))


async def _serve(files: list[Path], *, data: Path | None, host: str, port: int) -> None:
    import gc

    from seamreach.runtime.gateway import Gateway
    from seamreach.server.run import reloading_on_sighup, serving, stop_signal

    async with Gateway(files, data=data) as gateway, serving(gateway, host=host, port=port) as url:
        # What exists now lives as long as the process, and calls make little garbage that needs the collector.
        gc.freeze()
        gc.set_threshold(20_000)
        # Once this block ends, a second signal stops the process without waiting for running calls.
        with stop_signal() as stop, reloading_on_sighup(gateway):
            actions, agents = len(gateway.snapshot.catalog.actions), len(gateway.snapshot.directory.callers)
            print(f"Serving on {url} (actions: {actions}, agents: {agents}, records: {gateway.data})", flush=True)
            await stop.wait()
