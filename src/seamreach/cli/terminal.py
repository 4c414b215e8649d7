"""What commands need to talk to a terminal: results go to `out`, and everything else to `err`."""

import asyncio
import re
import sys
from collections.abc import Collection, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

import msgspec
from rich.console import Console
from rich.segment import Segments
from rich.table import Column, Table
from rich.text import Text

from seamreach.core import exact_json

T = TypeVar("T")

# Control characters other than tab and newline, and the marks that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

# Markup is off, so that no string is ever read as a style. Style text with `Text` or `style=`.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def harmless(value: object, style: str = "") -> Text:
    """Outside text as Rich may print it anywhere: markup stays text, and control characters are spelled out."""
    return Text(_spell_out(str(value).replace("\r", "")), style=style)


def one_line(value: object, style: str = "") -> Text:
    return harmless(" ".join(str(value).splitlines()), style)


def say(text: object, style: str = "") -> None:
    """A result. Only the terminal wraps it, so that it can be copied."""
    out.print(harmless(text, style), soft_wrap=True)


def note(text: object, style: str = "dim") -> None:
    err.print(harmless(text, style), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Iterable[object]], *, right: Collection[str] = ()) -> None:
    columns = (Column(name, overflow="fold", justify="right" if name in right else "left") for name in headings)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(one_line, row))
    # In a pipe each row stays one line, for grep.
    out.print(table if out.is_terminal else Segments(out.render(table, out.options.update_width(2**16))), crop=False)


def print_json(value: Any, *, indent: bool = True) -> None:
    """One JSON value: indented for a terminal, and on one line for a pipe."""
    text = exact_json.encode(value).decode()
    if indent and out.is_terminal:
        text = msgspec.json.format(text)
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{_spell_out(text)}\n".encode())  # JSON is UTF-8, whatever the locale
    sys.stdout.buffer.flush()


def print_error(problem: object) -> None:
    err.print(Text.assemble(("error: ", "bold red"), harmless(problem)), soft_wrap=True)


def print_commands(groups: Iterable[Sequence[str]]) -> None:
    """Each group is a purpose and its commands. These are never wrapped, so that they can be copied."""
    for purpose, *commands in groups:
        out.print(harmless(f"\n  {purpose}:", "dim"), soft_wrap=True)
        for command in commands:
            out.print(harmless(f"    {command}", "cyan"), soft_wrap=True)


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a command's coroutine. Ctrl-C cancels it, so that it cleans up before the command ends."""
    if sys.platform == "win32":
        return asyncio.run(coroutine)
    import uvloop

    return uvloop.run(coroutine)


def _spell_out(text: str) -> str:
    # JSON's own escape, so that JSON keeps its value.
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)
