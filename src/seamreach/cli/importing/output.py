"""What every import ends with: a config to review, and a list of what it leaves out."""

import sys
from collections.abc import Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Annotated, Any

import typer

from seamreach.errors import SeamreachError

OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file to write. By default, stdout.")
]


def write_config(
    data: Mapping[str, Any], *, output: Path | None, skipped: Sequence[str] = (), notes: Sequence[str] = ()
) -> None:
    """`data` may be a ruamel.yaml `CommentedMap`. No file is ever replaced."""
    from ruamel.yaml import YAML

    from seamreach.cli.terminal import err, harmless

    yaml, text = YAML(), StringIO()
    yaml.width = 120
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(data, text)
    if output is None:
        sys.stdout.write(text.getvalue())
    else:
        _write_new(output, text.getvalue())
    for label, style, lines in (("skipped", "yellow", skipped), ("note", "dim", notes)):
        for line in lines:
            err.print(harmless(f"{label}: {line}", style), soft_wrap=True)
    if output is not None:
        err.print(harmless(f"Wrote {output}. Review it, then run: seamreach check --config {output}"), soft_wrap=True)


def _write_new(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise SeamreachError(f"{file} exists. Choose a new file, and lay it over your config with --config.") from None
    except OSError as error:
        raise SeamreachError(f"{file} cannot be written: {error.strerror}.") from None
