"""What every import ends with: a config to review, and a list of what it leaves out."""

from collections.abc import Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Annotated, Any

import typer

from seamreach.core.errors import SeamreachError

OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file to write. By default, stdout.")
]


def write_config(
    data: Mapping[str, Any], *, output: Path | None, skipped: Sequence[str] = (), notes: Sequence[str] = ()
) -> None:
    """`data` may be a ruamel.yaml `CommentedMap`. No file is ever replaced."""
    from seamreach.cli.terminal import note

    text = _as_yaml(data)
    if output is None:
        typer.echo(text.encode(), nl=False)  # as bytes: a config is UTF-8, whatever the terminal's encoding
    else:
        _write_new(output, text)
    for label, style, lines in (("skipped", "yellow", skipped), ("note", "dim", notes)):
        for line in lines:
            note(f"{label}: {line}", style)
    if output is not None:
        note(f"Wrote {output}. Review it, then run: seamreach check --config {output}")


def _as_yaml(data: Mapping[str, Any]) -> str:
    import yaml

    from seamreach.core.config.yaml_file import MISSPACED, NUMBER
    from seamreach.core.exact_json import ExactFloat

    class Dumper(yaml.CSafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    # Text such as 1e3 or 089 needs quotes too, since YAML 1.2 reads it as a number.
    Dumper.add_implicit_resolver("tag:yaml.org,2002:float", NUMBER, list("-+.0123456789"))
    Dumper.add_implicit_resolver("!quoted", MISSPACED, None)
    Dumper.add_representer(ExactFloat, _represent_exactly)
    try:
        return yaml.dump(data, Dumper=Dumper, width=120, sort_keys=False, allow_unicode=True)
    except (yaml.representer.RepresenterError, UnicodeEncodeError):  # comments, or half of a surrogate pair
        return _as_commented_yaml(data)


def _as_commented_yaml(data: Mapping[str, Any]) -> str:
    from ruamel.yaml import YAML

    from seamreach.core.exact_json import ExactFloat

    yaml, text = YAML(), StringIO()
    yaml.width = 120
    yaml.representer.ignore_aliases = lambda _: True
    yaml.representer.add_representer(ExactFloat, _represent_exactly)
    yaml.dump(data, text)
    return text.getvalue()


def _represent_exactly(representer: Any, number: float) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:float", str(number))


def _write_new(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise SeamreachError(f"{file} exists. Choose a new file, and lay it over your config with --config.") from None
    except OSError as error:
        raise SeamreachError(f"{file} cannot be written: {error.strerror}.") from None
