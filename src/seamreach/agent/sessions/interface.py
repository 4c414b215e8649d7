"""The contract of a session store. A log is a list of JSON objects, which the store need not understand."""

import re
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Protocol, runtime_checkable

from seamreach.core.errors import SeamreachError

VERSION = 1
"""Of the log's format. The first entry states it."""

_PLAIN_NAME = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)\Z)[a-z0-9][a-z0-9_-]{0,63}")


class SessionError(SeamreachError):
    """A session's log cannot be read or written."""


class SessionConflict(SessionError):
    """Another run has written to the session since this one read it."""

    def __init__(self, session: str) -> None:
        super().__init__(session)
        self.session = session

    def __str__(self) -> str:
        return (
            f'another run has written to the session "{self.session}", so this one stopped. '
            "Wait for that run to end, or use another session."
        )


@runtime_checkable
class SessionStore(Protocol):
    async def load(self, session: str) -> list[dict[str, Any]]:
        """Every entry, in order. An unknown session has none."""

    async def append(self, session: str, entries: Sequence[dict[str, Any]], expected_position: int) -> None:
        """Returns once `entries` are durable. Raises `SessionConflict` unless the log holds `expected_position`."""


def storage_key(session: str) -> str:
    """Distinct for distinct names, and safe as a file name on any disk and as a key in any database."""
    if _PLAIN_NAME.fullmatch(session):
        return session
    hint = "-".join(re.findall("[a-z0-9]+", session.lower()))[:32]
    return f"{hint or 'session'}~{sha256(session.encode(errors='surrogatepass')).hexdigest()[:32]}"


def refuse_newer(first_entry: dict[str, Any], place: str) -> None:
    version = first_entry.get("version")
    if isinstance(version, int) and version > VERSION:
        raise SessionError(
            f"{place} was written by a newer seamreach (format {version}), and was left as it is. Upgrade seamreach."
        )


def damaged(place: str, problem: object) -> SessionError:
    return SessionError(f"{place} is damaged ({problem}), and was left as it is. Restore it, or use another session.")
