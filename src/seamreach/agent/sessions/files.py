"""Session logs as JSON Lines files. Each line holds its position, so an append reads only the end of the file."""

import asyncio
import mmap
import os
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from seamreach.agent.sessions.interface import SessionConflict, SessionError, damaged, refuse_newer, storage_key

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_encode_lines = msgspec.json.Encoder().encode_lines


class FileSessions:
    """One file for each session in `folder`, for its owner alone. Nothing is made until the first append."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if sys.platform == "win32":
            raise SessionError("session files need POSIX file locks. On Windows, use SqlSessions(folder).")
        self.folder = Path(folder).expanduser().absolute()

    def path(self, session: str) -> Path:
        return self.folder / f"{storage_key(session)}.jsonl"

    async def load(self, session: str) -> list[dict[str, Any]]:
        path = self.path(session)
        try:
            return await asyncio.to_thread(_load, path)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise SessionError(f"{path} cannot be read: {error.strerror}.") from error

    async def append(self, session: str, entries: Sequence[dict[str, Any]], expected_position: int) -> None:
        path = self.path(session)
        numbered = [{"position": position, **entry} for position, entry in enumerate(entries, expected_position)]
        try:
            appended = await asyncio.to_thread(_append, path, _encode_lines(numbered), expected_position)
        except OSError as error:
            raise SessionError(f"{path} cannot be written: {error.strerror}.") from error
        if not appended:
            raise SessionConflict(session)


def _load(path: Path) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    with _locked(path, os.O_RDONLY) as file:
        for number, line in enumerate(file, 1):
            place = f"line {number} of {path}"
            if (entry := _read_line(line, place)) is None:
                continue
            if not entries:
                refuse_newer(entry, str(path))
            if entry.pop("position", None) != len(entries):
                raise damaged(place, f"the entry at position {len(entries)} should be there")
            entries.append(entry)
    return entries


def _append(path: Path, lines: bytes, expected_position: int) -> bool:
    if expected_position == 0:
        _make_folder(path.parent)
    with _locked(path, os.O_RDWR | os.O_CREAT) as file:
        position, end, lacks_newline = _find_end(file, path)
        if position != expected_position:
            return False
        file.truncate(end)  # a torn line was never confirmed to anyone
        file.seek(end)
        file.write(b"\n" + lines if lacks_newline else lines)
        file.flush()
        os.fsync(file.fileno())
        if position == 0:
            _sync_folder(path.parent)
    return True


def _find_end(file: BinaryIO, path: Path) -> tuple[int, int, bool]:
    """The next position, the offset just after the last whole entry, and whether that entry lacks its newline."""
    if end := os.fstat(file.fileno()).st_size:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            while end:
                start = content.rfind(b"\n", 0, end - 1) + 1
                line, place = content[start:end], f"the last line of {path}"
                if (entry := _read_line(line, place)) is not None:
                    if not isinstance(position := entry.get("position"), int):
                        raise damaged(place, "it has no position")
                    return position + 1, end, not line.endswith(b"\n")
                end = start
    return 0, 0, False


def _read_line(line: bytes, place: str) -> dict[str, Any] | None:
    """None for a blank line, and for one that a crash cut short, which only the last can be."""
    try:
        return _decode(line.removeprefix(BOM_UTF8))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        if line.endswith(b"\n") and not line.isspace():
            raise damaged(place, error) from None
        return None


@contextmanager
def _locked(path: Path, flags: int) -> Iterator[BinaryIO]:
    import fcntl

    reading = flags == os.O_RDONLY
    with os.fdopen(os.open(path, flags, 0o600), "rb" if reading else "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_SH if reading else fcntl.LOCK_EX)
        yield file


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """A new name is durable only once its folder is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
