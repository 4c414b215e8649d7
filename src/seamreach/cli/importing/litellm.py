"""`seamreach import litellm`."""

from pathlib import Path
from typing import Annotated

import typer

from seamreach.cli.importing.output import OutputOption, write_config


def litellm(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A LiteLLM proxy's config.yaml.")],
    output: OutputOption = None,
) -> None:
    """Convert a LiteLLM config's models, fallbacks and keys."""
    from seamreach.cli.importing.litellm_config import Conversion

    conversion = Conversion(file)
    write_config(conversion.config, output=output, skipped=conversion.skipped, notes=conversion.notes)
