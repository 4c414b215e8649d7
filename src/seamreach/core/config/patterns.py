"""Name patterns, as the config writes them: `*` matches anything, dots included, and nothing else is special."""

from collections.abc import Iterable


class Patterns:
    """A set of patterns: `name in patterns`."""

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
