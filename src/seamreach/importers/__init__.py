"""Importers, which turn another tool's file into a seamreach config. This module holds what they share."""

from io import StringIO
from typing import Any

import yaml

from seamreach.core.config.yaml_file import MISSPACED, NUMBER
from seamreach.core.exact_json import ExactFloat

Json = dict[str, Any]


class ImportedConfig:
    """A config for a person to review, with what the import left out and what is still to do."""

    def __init__(self) -> None:
        self.config: Json = {}
        self.skipped: list[str] = []
        self.notes: list[str] = []


def as_map(value: object) -> Json:
    return value if isinstance(value, dict) else {}


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_exactly(representer: Any, number: float) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:float", str(number))


# Text such as 1e3 or 089 needs quotes too, since YAML 1.2 reads it as a number.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", NUMBER, list("-+.0123456789"))
_Dumper.add_implicit_resolver("!quoted", MISSPACED, None)
_Dumper.add_representer(ExactFloat, _represent_exactly)


def to_yaml(config: Json) -> str:
    """The config as YAML. It may hold a ruamel.yaml `CommentedMap`, whose comments are written too."""
    try:
        return yaml.dump(config, Dumper=_Dumper, width=120, sort_keys=False, allow_unicode=True)
    except (yaml.representer.RepresenterError, UnicodeEncodeError):  # comments, or half of a surrogate pair
        from ruamel.yaml import YAML

        writer, text = YAML(), StringIO()
        writer.width = 120
        writer.representer.ignore_aliases = lambda _: True
        writer.representer.add_representer(ExactFloat, _represent_exactly)
        writer.dump(config, text)
        return text.getvalue()
