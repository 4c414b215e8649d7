"""For filters that must not release the start of something before they have seen its end."""

from collections.abc import Iterable


def partial_match(text: str, words: Iterable[str]) -> int:
    """The length of the longest ending of `text` that could still grow into one of `words`."""
    longest = 0
    for word in words:
        start = text.find(word[0], max(0, len(text) - len(word) + 1))
        while start >= 0 and not word.startswith(text[start:]):
            start = text.find(word[0], start + 1)
        if start >= 0:
            longest = max(longest, len(text) - start)
    return longest
