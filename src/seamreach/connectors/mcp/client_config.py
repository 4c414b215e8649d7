"""Turns a server's entry in an MCP client's `mcp.json` into a connector's section that holds no secret."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import msgspec

from seamreach.core.secrets import is_reference
from seamreach.core.secrets.redaction import may_name_a_secret

IDENTITY = "main"
_PLACEHOLDER = re.compile(r"\$\{(?:(env|input):)?([\w.-]+)(?::-([^}]*))?\}")
_LONG_RUN = re.compile(r"[A-Za-z0-9+_-]{16,}")
_LABEL = re.compile(r"(?<![\w-])(?:([\w-]+)[\"']?\s*[=:]|(--?[\w-]+)\s)")
# An environment value is copied only if it has one of these shapes, as its name may not give a secret away.
_ORDINARY = re.compile(
    r"|\d{1,5}|[a-z]{1,12}|[A-Z]{1,8}|[a-z]+([-./][a-z]+)+(-\d)?|[\d.]+|(https?://|~?/|\.\.?/|[A-Z]:[\\/]).*"
)


class Entry(msgspec.Struct, rename="camel"):
    type: str = ""
    command: str = ""
    args: list[str | int] = []
    env: dict[str, str | int | float | bool | None] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    server_url: str = ""
    http_url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False
    enabled: bool = True


class Translation:
    """Raises `ValueError` for an entry that cannot become a connector."""

    def __init__(self, name: str, raw: Any, workspace: Path) -> None:
        self.name = re.sub(r"[^\w-]+", "_", name).strip("_") or "server"
        self.notes: list[str] = []
        self.values: dict[str, str] = {}
        """What the file holds for each new variable, so that the server can be asked for its tools."""
        self._folders = {"workspaceFolder": workspace, "workspaceRoot": workspace, "userHome": Path.home()}
        entry = msgspec.convert(raw, Entry)
        if entry.disabled or not entry.enabled:
            raise ValueError("it is disabled")
        url = entry.url or entry.server_url or entry.http_url
        if entry.type in ("sse", "ws"):
            raise ValueError(f"it uses the transport {entry.type}. Give the URL of its streamable HTTP endpoint")
        if not (url or entry.command.strip()):
            raise ValueError("it has no command and no url")
        self.section = {"type": "mcp", **(self._http(url, entry) if url else self._stdio(entry, workspace))}

    def _http(self, url: str, entry: Entry) -> dict[str, Any]:
        section: dict[str, Any] = {"url": self._text(url, "URL", "its url", secret=_holds_a_secret(url))}
        for name, value in entry.headers.items():
            if name.lower() == "authorization" and value.lower().startswith("bearer "):
                token = self._text(value[7:].strip(), "TOKEN", "its bearer token", secret=True)
                section["identities"] = {IDENTITY: {"bearer": token}}
                self.notes.append(f"give each agent that may use it `identities: {{{self.name}: {IDENTITY}}}`")
            else:
                section.setdefault("headers", {})[name] = self._named(name, value, f"its header {name}")
        return section

    def _stdio(self, entry: Entry, workspace: Path) -> dict[str, Any]:
        command, args = self._with_folders(entry.command), [str(arg) for arg in entry.args]
        if not args and "\\" not in command and not Path(command).exists():  # some clients take a whole command line
            command, *args = shlex.split(command)
        if _PLACEHOLDER.search(command) or (" " in command and _holds_a_secret(command)):
            raise ValueError("its command must be a program alone. Move the rest to args and env")
        for at, (before, arg) in enumerate(zip(["", *args], args, strict=False)):
            follows_flag = before.startswith("-") and "=" not in before and not arg.startswith("--")
            secret = (follows_flag and may_name_a_secret(before)) or _holds_a_secret(arg)
            if before in ("-e", "--env") and "=" in arg:
                secret = not _is_ordinary(*arg.split("=", 1))
            args[at] = self._text(arg, f"ARG_{at + 1}", f"its argument {at + 1}, whole", secret=secret)
        texts = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in entry.env.items()
            if value is not None
        }
        env = {name: self._named(name, value, f"its {name}") for name, value in texts.items()}
        if entry.env_file:
            self.notes.append("its envFile is not read. Add the variables that it needs under env")
        cwd = workspace / Path(self._with_folders(entry.cwd)).expanduser()
        return {
            key: value
            for key, value in {"command": command, "args": args, "env": env, "cwd": str(cwd)}.items()
            if value
        }

    def _named(self, name: str, value: str, what: str) -> str:
        return self._text(value, name, what, secret=not _is_ordinary(name, self._with_folders(value)))

    def _text(self, value: str, label: str, what: str, *, secret: bool) -> str:
        """The value itself, or a reference to a variable that the operator must set."""
        value = self._with_folders(value)
        if (whole := _PLACEHOLDER.fullmatch(value)) and whole[3] is None:
            variable = _variable(whole[2]) if whole[1] == "input" else whole[2]
            self.notes.append(f"set {variable} to {what}")
            return f"env://{variable}"
        looks_like_reference = is_reference(value) and not (label.startswith("ARG_") and value.startswith("file:"))
        if not value or not (secret or looks_like_reference or _PLACEHOLDER.search(value)):
            return value
        variable = _variable(label if label.upper().startswith(f"{self.name.upper()}_") else f"{self.name}_{label}")
        self.values[variable] = _PLACEHOLDER.sub(lambda found: os.environ.get(found[2], found[3] or ""), value)
        self.notes.append(f"set {variable} to {what}, which was not copied")
        return f"env://{variable}"

    def _with_folders(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: str(self._folders.get(found[2], found[0])), text)


def _variable(text: str) -> str:
    return re.sub(r"\W", "_", text).upper()


def _is_ordinary(name: str, value: str) -> bool:
    return not may_name_a_secret(name) and _ORDINARY.fullmatch(value) is not None and not _holds_a_secret(value)


def _holds_a_secret(text: str) -> bool:
    """Errs towards yes: a needless variable costs a minute, and a secret in a repository costs far more."""
    labelled = any(may_name_a_secret(found[1] or found[2]) for found in _LABEL.finditer(text))
    in_url = re.search(r"://[^/\s]*@|://\S*\?\S|\w:[^\s/@]+@|\bbearer\s", text, re.IGNORECASE) is not None
    return labelled or in_url or any(map(_looks_random, _LONG_RUN.findall(text)))


def _looks_random(run: str) -> bool:
    words = re.split("[_-]", run)
    mixed = any(len(word) >= 8 and re.search(r"\d", word) and re.search("[A-Za-z]", word) for word in words)
    return (
        mixed
        or any(len(word) >= 24 or len(re.findall("[a-z][A-Z]", word)) >= 4 for word in words)
        or sum(map(str.isdigit, run)) >= 10
    )
