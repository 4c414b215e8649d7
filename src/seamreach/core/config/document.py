"""The config as plain data: its sources overlaid in order, with the file and line behind every key."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seamreach.core import exact_json
from seamreach.core.errors import ConfigError, KeyPath

if TYPE_CHECKING:
    from seamreach.core.config.yaml_file import YamlFile

Layer = Mapping[str, Any] | str | os.PathLike[str]
ConfigSource = Layer | Sequence[Layer] | None


@dataclass
class ConfigDocument:
    """The merged config as plain data, and the files that it was read from."""

    data: dict[str, Any] = field(default_factory=dict)
    files: list["YamlFile"] = field(default_factory=list, repr=False)

    @cached_property
    def places(self) -> dict[KeyPath, str]:
        """The file and line of each key. Only an error needs them, so they are worked out on first use."""
        return {keys: f"{file.path}:{line}" for file in self.files for keys, line in file.lines().items()}

    @property
    def folder(self) -> Path:
        """Where relative paths start: beside the first file, or else in the working directory."""
        return self.files[0].path.absolute().parent if self.files else Path.cwd()

    def texts(self) -> Iterator[tuple[KeyPath, str]]:
        """Each value that is text, with its place."""
        return _texts(self.data, ())

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Adds the file and line to any `ConfigError` raised inside."""
        try:
            yield
        except ConfigError as error:
            enclosing = (error.path[:length] for length in range(len(error.path), -1, -1))
            error.place = error.place or next((self.places[path] for path in enclosing if path in self.places), None)
            raise


def _texts(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*path, key))


def layers_of(source: ConfigSource) -> list[Layer]:
    return [source] if isinstance(source, Mapping | str | os.PathLike) else list(source or [])


def load(source: ConfigSource) -> ConfigDocument:
    """Reads a mapping, a file, or a list of either. Later ones win: maps merge, and lists replace."""
    document = ConfigDocument()
    for layer in layers_of(source):
        if isinstance(layer, Mapping):
            document.data = overlay(document.data, layer)
            continue
        from seamreach.core.config.yaml_file import read_yaml

        path = Path(layer).expanduser()
        file = read_yaml(path, is_config=True)
        if not isinstance(data := file.data, dict | None):
            raise ConfigError(f"{path} must hold sections such as `providers:`, but it holds a {type(data).__name__}.")
        document.files.append(file)
        document.data = overlay(document.data, data or {})
    with document.locating():
        document.data = _with_json_numbers(document.data, ())
    return document


def _with_json_numbers(value: Any, path: KeyPath) -> Any:
    """Takes a `Decimal` as a number, and refuses what JSON would write as null."""
    if isinstance(value, dict):
        return {key: _with_json_numbers(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_json_numbers(item, (*path, position)) for position, item in enumerate(value)]
    if not isinstance(value, float | Decimal):
        return value
    try:
        return exact_json.decode(exact_json.encode_input(value))
    except ValueError:
        raise ConfigError(
            "this number is NaN, infinite or out of range. If it is text, put it in quotes.", path
        ) from None


def overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `base` with `top` laid over it."""
    merged = dict(base)
    for key, value in top.items():
        below = merged.get(key)
        if isinstance(value, Mapping):
            merged[key] = overlay(below if isinstance(below, Mapping) else {}, value)
        elif value is not None or not isinstance(below, Mapping):  # an empty heading adds nothing to a map
            merged[key] = value
    return merged
