"""Reads one YAML 1.2 file into JSON-like data, or says what is wrong with it and where.

libyaml parses the file, about 15 times as fast as ruamel.yaml. It refuses some valid YAML 1.2, such as an emoji that
JSON wrote as two escapes, `[::1]`, or a tab that starts a block of text. Only then does ruamel.yaml read the file.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from yaml import CBaseLoader, YAMLError

from seamreach.core.config.yaml_values import MISSPACED, ODD_SPACE_FIX, Builder, Refusal
from seamreach.core.errors import ConfigError, KeyPath

Lines = dict[KeyPath, int]

_SPACING = re.compile(f" *(?:- +)*{MISSPACED.pattern}")
_FENCE = re.compile("```|~~~")


class YamlFile(NamedTuple):
    data: Any
    path: Path
    source: bytes

    def lines(self) -> Lines:
        """The line of each key and list item, as the file was when it was read."""
        _parse(self.path, self.source, lines := Lines(), is_config=False)
        return lines


def read_yaml(path: Path, *, is_config: bool = False) -> YamlFile:
    try:
        source = path.read_bytes()
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist. Check the path, or write one with `seamreach init`.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    return YamlFile(_parse(path, source, None, is_config=is_config), path, source)


def _parse(path: Path, source: bytes, lines: Lines | None, *, is_config: bool) -> Any:
    builder = partial(Builder, lines=lines, is_config=is_config)
    try:
        try:
            data = builder(CBaseLoader(source).get_event).document()
        except YAMLError:
            data = _parse_with_ruamel(path, source, builder)
    except Refusal as refusal:
        raise ConfigError(f"{path}:{refusal.line}: {refusal}") from None
    except ValueError as error:
        raise ConfigError(f"{path} cannot be read: {error}.") from None
    if isinstance(data, str) and (problem := _find_paste_error(path, source)):
        raise ConfigError(problem)
    return data


def _parse_with_ruamel(path: Path, source: bytes, builder: Callable[..., Builder]) -> Any:
    """Reads a file that libyaml refused, or raises `ConfigError` with the line at fault."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.events import ScalarEvent
    from ruamel.yaml.reader import ReaderError

    def join_surrogates(event: object) -> object:
        """JSON may write an emoji as two escapes, which ruamel.yaml leaves as two halves."""
        if isinstance(event, ScalarEvent):
            event.value = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return event

    try:
        return builder(map(join_surrogates, YAML(typ="safe", pure=True).parse(source)).__next__).document()
    except ReaderError as error:
        raise ConfigError(f"{path} is not UTF-8 text (see position {error.position}). Save it as UTF-8.") from None
    except MarkedYAMLError as error:
        # The library's own text quotes the line, which may hold a secret.
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        message = f"{path}:{line}: {_describe(str(error.problem), error.context)}"
        raise ConfigError(_find_paste_error(path, source, line) or message) from None


def _describe(problem: str, context: str | None) -> str:
    if "'\\t'" in problem:
        return "this line is indented with a tab. YAML takes only spaces."
    if "alias" in f"{context} {problem}":
        return f'{problem}. Put a pattern that starts with * in quotes: "*".'
    return f"not valid YAML: {problem}. Check the indentation, brackets and quotes up to this line."


def _find_paste_error(path: Path, source: bytes, near: int = 1) -> str | None:
    """Names a pasted code fence or odd space near a line. Parsers report these late, and as another fault."""
    lines = source.decode("utf-8-sig", errors="replace").split("\n")
    for number, text in list(enumerate(lines, 1))[max(near - 3, 0) : near + 1]:
        if _FENCE.match(text):
            return f"{path}:{number}: this line is a Markdown code fence. Remove it, and any other."
        if _SPACING.match(text):
            return f"{path}:{number}: {ODD_SPACE_FIX}"
    return None
