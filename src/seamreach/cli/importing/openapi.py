"""`seamreach import openapi`: turns an OpenAPI 3.0 or 3.1 document into an HTTP connector to review."""

import re
from pathlib import Path
from typing import Annotated

import typer

from seamreach.cli.importing.output import OutputOption, write_config
from seamreach.core.errors import SeamreachError


def openapi(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An OpenAPI 3.0 or 3.1 document, as JSON or YAML.")],
    output: OutputOption = None,
    name: Annotated[str | None, typer.Option(help="The connector's name. By default, from the title.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="By default, the first server.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only this action name, path or tag. Repeatable.")
    ] = None,
) -> None:
    """Make HTTP actions from an OpenAPI document. Nothing is fetched."""
    from seamreach.cli.importing.openapi_config import Translation
    from seamreach.cli.importing.openapi_document import Document

    if name is not None and not re.fullmatch(r"[A-Za-z][\w-]{0,39}", name, re.ASCII):
        raise SeamreachError("--name takes a letter and then up to 39 letters, digits, _ and -, such as crm.")
    found = Translation(Document(file), name=name, url=base_url, only=only or [])
    if not (actions := found.section["actions"]):
        which = "that matches --only and can" if only else "that can"
        raise SeamreachError(" ".join([f"{file} has no operation {which} be imported.", *found.skipped[:5]]))
    notes = [
        *found.notes,
        f"actions imported: {len(actions):,}. Each effect is proposed from the method alone. A read and an "
        "idempotent action are retried, so check each one.",
    ]
    write_config({"connectors": {found.name: found.section}}, output=output, skipped=found.skipped, notes=notes)
