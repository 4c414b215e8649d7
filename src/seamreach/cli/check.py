"""`seamreach check`: finds what is wrong with a config, without calling anything that it names."""

from pathlib import Path

import typer

from seamreach.cli.options import ConfigOption, JsonOption, config_files
from seamreach.errors import SeamreachError


def check(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Check the config, and that its keys and secrets can be read."""
    from seamreach.cli.terminal import harmless, out, print_error, print_json, run

    files = config_files(config)
    problems, declared = run(_inspect(files))
    if as_json:
        print_json({"ok": not problems, "problems": problems, **declared})
    elif problems:
        for problem in problems:
            print_error(problem)
    else:
        out.print(harmless("ok:", "bold green"), harmless(" + ".join(map(str, files))), soft_wrap=True)
        for section, names in declared.items():
            out.print(harmless(f"  {section:<11}", "dim"), harmless(", ".join(names) or "none"), soft_wrap=True)
    if problems:
        raise typer.Exit(1)


async def _inspect(files: list[Path]) -> tuple[list[str], dict[str, list[str]]]:
    """The problems, and the names that each section declares."""
    from seamreach.runtime.gateway import check_config
    from seamreach.runtime.seam import Seam

    try:
        config = await check_config(files)
        async with Seam(files) as seam:
            problems = await seam.check()
    except SeamreachError as error:
        return [str(error)], {}
    return problems, {
        "providers": list(config.seam.providers),
        "models": list(config.seam.models),
        "connectors": list(config.reach.connectors),
        "agents": list(config.access.agents),
    }
