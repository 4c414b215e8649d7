"""`seamreach connector new`: writes a first connector, and its test."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from seamreach.cli.connector.run import KEY_VARIABLE
from seamreach.core.errors import SeamreachError


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as stock. Its actions start with this.")],
    folder: Annotated[Path, typer.Option("--folder", metavar="DIR", help="Where to write.")] = Path(),
) -> None:
    """Write a working connector and its test. Nothing is overwritten."""
    from importlib.resources import files
    from string import Template

    from seamreach.cli.terminal import harmless, out, print_commands

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        raise SeamreachError("name a connector with up to 40 letters, digits, _ and -, and start with a letter.")
    # The suffix keeps a name such as `calendar` or `redis` from hiding the library of that name.
    module = f"{name.lower().replace('-', '_')}_connector"
    kind = "".join(word[:1].upper() + word[1:] for word in re.split("[_-]", name)) + "Connector"
    templates = {folder / f"{module}.py": "connector", folder / f"test_{module}.py": "test"}
    if taken := next(filter(os.path.lexists, templates), None):
        raise SeamreachError(f"{taken} already exists. Choose another name, or another --folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, part in templates.items():
            template = Template(
                files("seamreach.cli.connector").joinpath(f"starter_{part}.txt").read_text(encoding="utf-8")
            )
            path.write_text(template.substitute(name=name, module=module, kind=kind), encoding="utf-8")
            out.print(harmless("wrote", "green"), harmless(path), soft_wrap=True)
    except OSError as error:
        raise SeamreachError(f"{error.filename} cannot be written: {error.strerror}. Name another --folder.") from None
    print_commands(
        [
            ("In that folder, test it", f"python -m pytest test_{module}.py"),
            (
                "Declare it under `connectors` in the gateway's config",
                f"{name}: {{type: service, key: env://{KEY_VARIABLE}}}",
            ),
            ("Run it, with the same key in that variable", f"seamreach connector run {module}:{kind}"),
        ]
    )
