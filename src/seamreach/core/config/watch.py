"""Notices that config files have changed, by asking the file system what each path leads to now.

That sees an editor's rename, Kubernetes' symlink swap and a network mount alike, and needs no thread.
"""

import os
import signal
import sys
import time
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from seamreach.core.config.yaml_file import YamlFile

CHECK_EVERY_S = 0.2
SETTLE_S = 0.15
"""A file that is written in place is empty, and then partial, for a moment."""
REMOVAL_SETTLE_S = 3.0
"""An edit in place that removes something may be the first half of a save that has paused."""
SAME_MOMENT_NS = 20_000_000
"""File systems may keep time in ticks of up to 10 ms."""


class Stamp(NamedTuple):
    """What a path leads to at one moment."""

    target: Path
    inode: int
    size: int
    written_ns: int
    changed_ns: int
    """A rename counts as a change, but not as a write."""


class FileWatch:
    """Reports changes to a set of files. Make it before reading them, so that no change falls between the two."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = [file.absolute() for file in files]
        self._seen = self._stamps()
        self._known: list[Stamp | None] | None = self._seen
        self._seen_at = self._changed_after = time.monotonic()
        """The latest change came between these two looks at the files."""
        self._settle_s = SETTLE_S
        self._in_place = [False] * len(files)
        """For each file, whether its latest change was written into it, and not put in its place whole."""
        self._due = self._seen_at + CHECK_EVERY_S if files else float("inf")

    def changed(self) -> bool:
        """True once for each change that has settled. It is cheap enough to ask on every request."""
        now = time.monotonic()
        if now < self._due:
            return False
        looked_at, self._due, stamps = self._due - CHECK_EVERY_S, now + CHECK_EVERY_S, self._stamps()
        if stamps != self._seen:
            for index, (before, after) in enumerate(zip(self._seen, stamps, strict=True)):
                if before != after:
                    self._in_place[index] = not (after and _was_put_in_whole(before, after))
            self._seen, self._seen_at, self._changed_after, self._settle_s = stamps, now, looked_at, SETTLE_S
        if stamps == self._known or self._still_s() < self._settle_s:
            return False
        self._known = stamps
        return True

    def holds_back(self, in_force: Sequence["YamlFile"], edited: Sequence["YamlFile"]) -> bool:
        """Whether what was just read may be half of an edit. If so, `changed` will report the files again."""
        versions = compress(zip(in_force, edited, strict=True), self._in_place)
        is_suspect = self._still_s() < REMOVAL_SETTLE_S and (
            any(_may_be_cut(old, new) for old, new in versions) or any(map(_is_being_written, self._files))
        )
        if is_suspect or self._stamps() != self._known:
            self._known, self._settle_s = None, REMOVAL_SETTLE_S
        return self._known is None

    def _still_s(self) -> float:
        """How long the files have been unchanged. Their own clock may be another machine's, so ours bounds it."""
        changed_s = max(stamp.changed_ns / 1e9 if stamp else time.time() for stamp in self._seen)
        now = time.monotonic()
        return min(max(now - self._seen_at, time.time() - changed_s), now - self._changed_after)

    def _stamps(self) -> list[Stamp | None]:
        return [_stamp(file) for file in self._files]


def _was_put_in_whole(before: Stamp | None, after: Stamp) -> bool:
    """Whether a link was swapped, or a file renamed into place since its last write. A new inode alone says neither."""
    if before and before.target != after.target:
        return True
    if before and before.inode == after.inode:
        return False
    # A rename in the same tick as the write shows only in the time of the folder.
    folder = _stamp(after.target.parent)
    is_renamed_at_once = folder is not None and 0 <= folder.written_ns - after.written_ns < SAME_MOMENT_NS
    return after.changed_ns > after.written_ns or is_renamed_at_once


def _is_being_written(file: Path) -> bool:
    """Whether a program has the file open for writing. Only Linux tells, by refusing a lease to the file's owner."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with file.open("rb") as opened:  # Closing the file ends the lease.
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # The default signal of a broken lease ends the process.
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _may_be_cut(old: "YamlFile", new: "YamlFile") -> bool:
    """A file that is cut inside its last value keeps every key, but loses the end of its last line."""
    ends_early = old.source.endswith(b"\n") and not new.source.endswith((b"\n", b"}", b"]"))
    is_start_of_old = old.source.startswith(new.source) and old.data != new.data
    return ends_early or is_start_of_old or _loses_part(old.data, new.data)


def _loses_part(old: Any, new: Any) -> bool:
    """Whether `new` lacks a key, a list item, a value or the last lines of a text that `old` has."""
    if old == new:
        return False
    if isinstance(old, dict):
        return not isinstance(new, dict) or any(key not in new or _loses_part(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return not isinstance(new, list) or any(_loses_item(old, new, index) for index in range(len(old)))
    if isinstance(old, str) and isinstance(new, str):
        return "\n" in old and old.startswith(new)
    return new is None


def _loses_item(old: list[Any], new: list[Any], index: int) -> bool:
    """An item may move, and a map may be edited where it stands."""
    if old[index] in new:
        return False
    is_edited = isinstance(old[index], dict) and index < len(new) and new[index] not in old
    return not is_edited or _loses_part(old[index], new[index])


def _stamp(file: Path) -> Stamp | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return Stamp(Path(os.path.realpath(file)), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
