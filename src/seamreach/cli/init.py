"""`seamreach init`: a first config, and the keys and the small database that it refers to."""

import os
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from seamreach.cli.options import DEFAULT_CONFIG, DEFAULT_DATA
from seamreach.core.errors import SeamreachError

NEXT_STEPS = (
    ("Check the config, now and after each edit", "seamreach check"),
    ("Call actions as the agent", "seamreach call notes.add text=hello", "seamreach call notes.list"),
    ("Offer them over HTTP", "seamreach serve"),
)


def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write it.", show_default=False)] = Path(),
) -> None:
    """Write a commented config, with new keys. Nothing is overwritten."""
    from seamreach.cli.terminal import harmless, out, print_commands

    config = folder / DEFAULT_CONFIG
    if os.path.lexists(config):
        raise SeamreachError(f"{config} already exists. Edit it, or name another folder: seamreach init FOLDER")
    try:
        written = _write_files(folder)
    except OSError as error:
        raise SeamreachError(f"{error.filename} cannot be written: {error.strerror}. Name another folder.") from None

    for path, is_new in written.items():
        out.print(harmless("wrote" if is_new else "kept ", "green"), harmless(path), soft_wrap=True)
    out.print(f"\nOnly you can read the files in {DEFAULT_DATA}, and git ignores them. Next:", soft_wrap=True)
    moves = [] if folder == Path() else [("Go there", f"cd {quote(str(folder))}")]
    print_commands([*moves, *NEXT_STEPS])


def _write_files(folder: Path) -> dict[Path, bool]:
    """Each file, and whether it is new."""
    import json
    import sqlite3
    from contextlib import closing
    from importlib.resources import files
    from secrets import token_urlsafe

    from seamreach.runtime.operations.config_schema import config_schema

    private = folder / DEFAULT_DATA
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    notes = private / "notes.db"
    contents = {
        private / ".gitignore": "*\n",
        private / "admin.key": f"sr_{token_urlsafe(32)}\n",
        private / "assistant.key": f"sr_{token_urlsafe(32)}\n",
        private / "schema.json": json.dumps(config_schema()),
        notes: "",
    }
    written = {path: _create(path, text, mode=0o600) for path, text in contents.items()}
    if written[notes]:
        with closing(sqlite3.connect(notes)) as database:
            database.execute("create table notes (id integer primary key, text, written default current_timestamp)")
    # The config comes last, so that an interrupted run can be repeated.
    template = files("seamreach.cli").joinpath("starter.yaml").read_text(encoding="utf-8")
    return {folder / DEFAULT_CONFIG: _create(folder / DEFAULT_CONFIG, template, mode=0o666)} | written


def _create(path: Path, text: str, *, mode: int) -> bool:
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
