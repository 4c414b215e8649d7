"""Reads one YAML 1.2 file into JSON-like data, and notes the line of each key and list item."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from seamreach.errors import ConfigError, KeyPath

MAX_VALUES = 2_000_000
MAX_DEPTH = 100
_STRING, _MERGE = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge"


class _JsonConstructor(SafeConstructor):
    """Dates stay text, as JSON has none."""


_JsonConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_yaml(path: Path) -> tuple[Any, dict[KeyPath, int]]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _JsonConstructor
    lines: dict[KeyPath, int] = {}
    try:
        root = yaml.compose(path.read_bytes())
        if root is None:
            return None, lines
        _note_lines(root, (), lines)
        return yaml.constructor.construct_document(root), lines
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist. Check the path, or write one with `seamreach init`.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except ReaderError as error:
        raise ConfigError(f"{path} is not UTF-8 text (see position {error.position}). Save it as UTF-8.") from None
    except MarkedYAMLError as error:
        raise ConfigError(_describe(path, error)) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested over {MAX_DEPTH} deep, or an alias refers to itself.") from None
    except (OverflowError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read: {error}.") from None


def _note_lines(node: Node, path: KeyPath, lines: dict[KeyPath, int]) -> None:
    # This walk follows aliases, so it also bounds what they expand to.
    if len(path) > MAX_DEPTH:
        raise RecursionError
    if len(lines) > MAX_VALUES:
        raise OverflowError(f"it holds more than {MAX_VALUES:,} values, aliases included")
    if isinstance(node, SequenceNode):
        for position, item in enumerate(node.value):
            lines[*path, position] = item.start_mark.line + 1
            _note_lines(item, (*path, position), lines)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise ValueError(f"line {key.start_mark.line + 1} uses a list or map as a key. Put the text in quotes")
            if key.tag != _MERGE:
                key.tag = _STRING  # `404:` and `true:` are names like any other
            lines[*path, key.value] = key.start_mark.line + 1
            _note_lines(value, (*path, key.value), lines)


def _describe(path: Path, error: MarkedYAMLError) -> str:
    # The library's own text quotes the line, which may hold a secret.
    mark = error.problem_mark or error.context_mark
    place = f"{path}:{mark.line + 1}" if mark else str(path)
    problem = str(error.problem)
    if isinstance(error, DuplicateKeyError):
        return f"{place}: {problem.partition(' with value')[0]}. Keep one of the two."
    if "'\\t'" in problem:
        return f"{place}: this line is indented with a tab. YAML takes only spaces."
    if "alias" in f"{error.context} {problem}":
        return f'{place}: {problem}. Put a pattern that starts with * in quotes: "*".'
    return f"{place}: not valid YAML: {problem}. Check the indentation, brackets and quotes up to this line."
