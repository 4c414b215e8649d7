"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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


def config_files(option: list[Path] | None, *, required: bool = True) -> list[Path]:
    """The files given, or else the default one. Unless it is `required`, the default may be absent."""
    return option or ([DEFAULT_CONFIG] if required or DEFAULT_CONFIG.exists() else [])
