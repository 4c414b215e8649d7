"""Three kinds of value that many sections of the config hold: name patterns, time zones and host names."""

from collections.abc import Iterable
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from seamreach.core.errors import ConfigError, nearest

LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


class Patterns:
    """A set of name patterns, tested with `name in patterns`. Only `*` is special: it matches anything, dots too."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.texts = tuple(patterns)
        self._exact = frozenset(self.texts)
        self._wild = [text.split("*") for text in self.texts if "*" in text]

    def __contains__(self, name: str) -> bool:
        return name in self._exact or any(_matches(pieces, name) for pieces in self._wild)


def _matches(pieces: list[str], name: str) -> bool:
    # Callers choose the names, and a regular expression could backtrack for a long time on one.
    first, *middle, last = pieces
    position, end = len(first), len(name) - len(last)
    if position > end or not name.startswith(first) or not name.endswith(last):
        return False
    for piece in middle:
        position = name.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True


def time_zone(name: str) -> tzinfo:
    """The zone that a section's `timezone` key names."""
    try:
        return UTC if name == "UTC" else ZoneInfo(name)  # UTC needs no database of zones
    except (KeyError, ValueError, OSError):
        example = next(iter(nearest(name, available_timezones())), "Asia/Shanghai")
        raise ConfigError(f'there is no time zone "{name}". Use a name such as "{example}".', ("timezone",)) from None


def is_local(host: str) -> bool:
    """Whether a host is this machine, to which a password may go without TLS. A path stands for a Unix socket."""
    return host.lower() in LOCAL_HOSTS or host.startswith("/")
