"""`seamreach check`: finds what is wrong with a config. Only `--live` calls anything that it names."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seamreach.cli.options import ConfigOption, DataOption, JsonOption, config_files
from seamreach.core.errors import SeamreachError

if TYPE_CHECKING:
    from seamreach.runtime.operations.live_check import Finding


def check(
    config: ConfigOption = None,
    data: DataOption = None,
    live: Annotated[bool, typer.Option("--live", help="Also try the store, each model and each connector.")] = False,
    schema: Annotated[bool, typer.Option("--schema", help="Only print the config's JSON Schema.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check the config, and that its keys and secrets can be read."""
    from seamreach.cli.terminal import print_json, run

    if schema:
        from seamreach.runtime.operations.config_schema import config_schema

        print_json(config_schema())
        return
    files = config_files(config)
    problems, declared = run(_inspect(files))
    findings: list[Finding] = []
    try:
        findings = run(_try(files, data)) if live else []  # one missing secret must not hide the other faults
    except SeamreachError as error:
        problems = problems or [str(error)]
    is_sound = not problems and all(finding.ok is not False for finding in findings)
    if as_json:
        print_json({"ok": is_sound, "problems": problems, **declared} | ({"live": findings} if live else {}))
    else:
        _report(files, problems, declared, findings)
    if not is_sound:
        raise typer.Exit(1)


def _report(files: list[Path], problems: list[str], declared: dict[str, list[str]], findings: list["Finding"]) -> None:
    from seamreach.cli.terminal import harmless, out, print_error

    for problem in problems:
        print_error(problem)
    if not problems:
        out.print(harmless("ok:", "bold green"), harmless(" + ".join(map(str, files))), soft_wrap=True)
        for section, names in declared.items():
            out.print(harmless(f"  {section:<11}", "dim"), harmless(", ".join(names) or "none"), soft_wrap=True)
    verdicts = {True: ("ok:     ", "green"), False: ("failed: ", "bold red"), None: ("skipped:", "yellow")}
    for finding in findings:
        out.print(harmless(*verdicts[finding.ok]), harmless(f"{finding.name}: {finding.detail}"), soft_wrap=True)


async def _try(files: list[Path], data: Path | None) -> list["Finding"]:
    import asyncio

    from rich.progress import Progress

    from seamreach.cli.terminal import err
    from seamreach.runtime.gateway import Gateway
    from seamreach.runtime.operations.live_check import Finding, live_checks

    async with Gateway(files, data=data, strict=False) as gateway:
        tasks = [asyncio.ensure_future(each) for each in live_checks(gateway)]
        with Progress(console=err, transient=True, disable=not err.is_terminal) as progress:
            bar = progress.add_task("Trying", total=len(tasks))
            for task in tasks:
                task.add_done_callback(lambda _: progress.advance(bar))
            return [Finding("store", True, "it opened", 0), *await asyncio.gather(*tasks)]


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
