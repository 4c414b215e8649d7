"""Splits a docstring into what it says of the function, and what it says of each parameter."""

import re

_GOOGLE_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):[ \t]*\n((?:[ \t]+.*\n?)+)", re.MULTILINE)
_GOOGLE_ENTRY = re.compile(r"^([ \t]+)(?P<name>\w+)(?: \(.*?\))?:(?P<text>.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)
_SPHINX_ENTRY = re.compile(r"^:param (?:[^:\n]* )?(?P<name>\w+):(?P<text>.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


def read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Knows `Args:` and `:param name:`. Any other style stays in the description, where a model reads it too."""
    entries = list(_SPHINX_ENTRY.finditer(docstring))
    for section in _GOOGLE_SECTION.findall(docstring):
        entries += _GOOGLE_ENTRY.finditer(section)
    description = _SPHINX_ENTRY.sub("", _GOOGLE_SECTION.sub("", docstring))
    parameters = {entry["name"]: " ".join(entry["text"].split()) for entry in entries}
    return re.sub(r"\n{3,}", "\n\n", description).strip(), parameters
