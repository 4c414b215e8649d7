"""The snapshot file: JSON Lines, each an action's declaration or one call to it."""

import codecs
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from seamreach.core import exact_json
from seamreach.core.errors import SeamreachError
from seamreach.governance.access.settings import DEFAULT_TENANT, Effect
from seamreach.reach.policy.sensitive import SensitiveFields

VERSION = 1
MAX_LINE_BYTES = 64 * 1024 * 1024


class _Versioned(Struct):
    version: int


class _Line(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    version: int


class Declared(_Line, kw_only=True, tag="action"):
    action: str
    description: str = ""
    params: dict[str, Any] | None = None


class Refusal(Struct):
    code: str
    message: str = ""


class Snapshot(_Line, kw_only=True, tag="call"):
    connector: str
    action: str
    effect: Effect
    params: dict[str, Any]
    result: Any = None
    error: Refusal | None = None
    masked: list[str] = field(default_factory=list)
    """The sensitive fields that were masked, wherever they stood."""
    agent: str = "replay"
    tenant: str = DEFAULT_TENANT
    identity: str | None = None
    user_stamp: str | None = None
    request_id: str | None = None
    at: datetime | None = None

    @property
    def sensitive(self) -> SensitiveFields:
        return SensitiveFields(mask=self.masked)


_decode = msgspec.json.Decoder(Declared | Snapshot, float_hook=exact_json.read_number).decode
_decode_version = msgspec.json.Decoder(_Versioned).decode


def read(paths: Iterable[Path]) -> Iterator[tuple[str, Declared | Snapshot]]:
    """Each line, after its place. A folder stands for every `.jsonl` file below it."""
    for path in paths:
        files = sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]
        if not files:
            raise SeamreachError(f"{path} holds no .jsonl file. Record some calls first, with `record: true`.")
        for file in files:
            try:
                yield from _lines_of(file)
            except OSError as error:
                raise SeamreachError(f"{file} cannot be read: {error.strerror}. Name a file of snapshots.") from None


def _lines_of(path: Path) -> Iterator[tuple[str, Declared | Snapshot]]:
    with path.open("rb") as file:
        for number, raw in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
            place = f"{path}:{number}"
            if not (line := raw.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            try:
                if (version := _decode_version(line).version) != VERSION:
                    raise SeamreachError(f"{place} is of version {version}, and this seamreach reads only {VERSION}.")
                decoded = _decode(line)
            except (ValueError, RecursionError) as error:
                fix = "Each line must be one JSON object, in UTF-8. Correct or remove this one."
                raise SeamreachError(f"{place} is not a snapshot: {error}. {fix}") from None
            yield place, decoded
