"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from seamreach.errors import SeamreachError

DEFAULT_CONFIG = Path("seamreach.yaml")
DEFAULT_DATA = Path(".seamreach")

ConfigOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        help=f"The config file. Repeat it to lay later files over earlier ones.  [default: {DEFAULT_CONFIG}]",
    ),
]
DataOption = Annotated[
    Path | None,
    typer.Option("--data", metavar="DIR", help=f"The call records.  [default: {DEFAULT_DATA}, beside the config]"),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
AgentOption = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", help="The agent to call as, if the config has several.")
]
AgentKeyOption = Annotated[
    str | None, typer.Option("--key", metavar="KEY", help="The agent's key, for --url. Or set SEAMREACH_KEY.")
]


def config_files(option: list[Path] | None, *, required: bool = True) -> list[Path]:
    """The files given, or else the default one. Unless it is `required`, the default may be absent."""
    return option or ([DEFAULT_CONFIG] if required or DEFAULT_CONFIG.exists() else [])


def local_agent(
    *, url: str | None, key: str | None, agent: str | None, config: list[Path] | None
) -> tuple[list[Path], str] | None:
    """The config files and the agent to call as in this process, or None where calls go to `url`."""
    from seamreach.runtime.config import read_config

    if url is not None:
        if agent is not None:
            raise SeamreachError("with --url, the key decides which agent calls. Leave out --agent.")
        return None
    if key is not None:
        raise SeamreachError("--key is for a running gateway. Add --url, or use --agent instead.")
    files = config_files(config)
    agents = [agent] if agent is not None else list(read_config(files).access.agents)
    if len(agents) != 1:
        choice = f"Choose from: {', '.join(agents[:30])}." if agents else "Add one under `agents` in the config."
        raise SeamreachError(f"say which agent calls, with --agent. {choice}")
    return files, agents[0]
