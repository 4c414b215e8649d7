"""Notices that config files have changed, by asking the file system what each path leads to now.

That sees an editor's rename, Kubernetes' symlink swap and a network mount alike, and needs no thread.
"""

import time
from collections.abc import Sequence
from pathlib import Path

CHECK_EVERY_S = 0.2
SETTLE_S = 0.15
"""A file that is written in place is empty, and then partial, for a moment."""

Stamp = tuple[int, int, int, int] | None


class Watch:
    """Make it before reading the files, so that no change falls between the two."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = [file.absolute() for file in files]
        self._known = self._seen = self._stamps()
        self._seen_at = time.monotonic()
        self._due = self._seen_at + CHECK_EVERY_S if files else float("inf")

    def changed(self) -> bool:
        """True once for each change that has settled. It is cheap enough to ask on every request."""
        now = time.monotonic()
        if now < self._due:
            return False
        self._due, stamps = now + CHECK_EVERY_S, self._stamps()
        if stamps != self._seen:
            self._seen, self._seen_at = stamps, now
        if stamps == self._known:
            return False
        # The files' own clock may be another machine's, so having seen them unchanged for a while counts too.
        changed_s = max(stamp[-1] / 1e9 if stamp else time.time() for stamp in stamps)
        if max(now - self._seen_at, time.time() - changed_s) < SETTLE_S:
            return False
        self._known = stamps
        return True

    def is_as_known(self) -> bool:
        """False if the files have changed again, so that what was just read from them may be half of an edit."""
        return self._stamps() == self._known

    def _stamps(self) -> list[Stamp]:
        return [_stamp(file) for file in self._files]


def _stamp(file: Path) -> Stamp:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
