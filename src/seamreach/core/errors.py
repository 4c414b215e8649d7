"""The errors that every layer shares. Each message names the cause and the fix."""

from collections.abc import Iterable
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

KeyPath = tuple[str | int, ...]


class SeamreachError(Exception):
    """A failure that a person can act on. Commands print its message, with no traceback."""


class ConfigError(SeamreachError):
    """A setting is wrong. `path` leads to it; the document it came from adds the file and line."""

    def __init__(self, problem: str, path: KeyPath = ()) -> None:
        super().__init__(problem, path)
        self.problem = problem
        self.path = path
        self.place: str | None = None

    def __str__(self) -> str:
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path).removeprefix(".")
        return ": ".join(part for part in (self.place, keys, self.problem) if part)


def nearest(word: str, known: Iterable[str], *, count: int = 1) -> list[str]:
    """The known names of which `word` could be a misspelling, best first."""
    from difflib import get_close_matches

    names = list(known)
    return get_close_matches(word, names, n=count) or get_close_matches(word.lower(), names, n=count)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = sorted(known)
    if close := nearest(word, names):
        return f'Did you mean "{close[0]}"?'
    if not names:
        return "None is defined."
    return f"Choose from: {', '.join(names[:30])}{', …' if len(names) > 30 else '.'}"


def import_named(name: str, path: KeyPath) -> Any:
    """Imports the object that the config names as `module:attribute`, at `path`."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        fix = "Write it as module:name, with the module installed or on PYTHONPATH."
        raise ConfigError(f'"{name}" cannot be loaded: {error}. {fix}', path) from None


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise SeamreachError(f'{error.name} is not installed. Add it with: pip install "seamreach[{extra}]"') from error
