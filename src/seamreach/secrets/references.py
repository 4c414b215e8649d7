"""A secret is written as `env://NAME`, `file://path` or a literal, and is read when it is used."""

import os
import time
from pathlib import Path

from seamreach.errors import ConfigError, KeyPath, SeamreachError
from seamreach.secrets.redaction import Redactor

FILE_REREAD_S = 1.0


class SecretError(SeamreachError):
    """A secret's value cannot be had right now."""


class Secret:
    """One secret. Every value that it gives out is known to the redactor first."""

    def __init__(self, source: str, redactor: Redactor) -> None:
        self.source = source
        """Where the value comes from, in words that are safe to show."""
        self._redactor = redactor

    async def read(self) -> str:
        value = await self._fetch()
        self._redactor.add(value)
        return value

    async def _fetch(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<Secret from {self.source}>"


class _Literal(Secret):
    def __init__(self, value: str, redactor: Redactor) -> None:
        super().__init__("the config", redactor)
        self._value = value

    async def _fetch(self) -> str:
        return self._value


class _Variable(Secret):
    def __init__(self, name: str, redactor: Redactor) -> None:
        super().__init__(f"env://{name}", redactor)
        self._name = name

    async def _fetch(self) -> str:
        if value := os.environ.get(self._name, "").strip():
            return value
        raise SecretError(f"the environment variable {self._name} is not set. Set it with: export {self._name}=…")


class _File(Secret):
    def __init__(self, path: Path, redactor: Redactor) -> None:
        super().__init__(f"file://{path}", redactor)
        self._path = path
        self._value = ""
        self._stale_at = 0.0

    async def _fetch(self) -> str:
        if time.monotonic() >= self._stale_at:
            self._value = self._read_file()
            self._stale_at = time.monotonic() + FILE_REREAD_S
        return self._value

    def _read_file(self) -> str:
        try:
            value = self._path.read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise SecretError(f"{self._path} cannot be read: {error.strerror}. Put the secret there.") from None
        except UnicodeDecodeError:
            raise SecretError(f"{self._path} is not UTF-8 text. Save it as UTF-8.") from None
        if not value:
            raise SecretError(f"{self._path} is empty. Put the secret there.")
        return value


class Secrets:
    """Turns references into secrets. It outlives a config reload, so that old values stay redacted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.redactor = Redactor()

    def resolve(self, reference: str, path: KeyPath = ()) -> Secret:
        """`path` is where the config holds the reference."""
        scheme, separator, rest = reference.partition("://")
        if not separator or scheme not in ("env", "file", "vault"):
            return _Literal(reference, self.redactor)
        if scheme == "vault" or not rest:
            raise ConfigError("write a secret as env://NAME, file://path or the value itself.", path)
        if scheme == "env":
            return _Variable(rest, self.redactor)
        return _File(self._folder / Path(rest).expanduser(), self.redactor)
