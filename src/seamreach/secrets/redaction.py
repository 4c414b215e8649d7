"""Removes known secret values, in the encodings that they travel in, from rendered text."""

from base64 import b64encode
from urllib.parse import quote, quote_plus

import msgspec

REDACTED = "[redacted]"
# Placeholders such as "x" or "test" are no secret, and replacing them would garble ordinary text.
MIN_LENGTH = 8


class Redactor:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self._forms: list[str] = []

    def add(self, value: str) -> None:
        if len(value) < MIN_LENGTH or value in self._known:
            return
        self._known.add(value)
        in_json = msgspec.json.encode(value).decode()[1:-1]
        forms = {value, in_json, quote(value, safe=""), quote_plus(value), b64encode(value.encode()).decode()}
        # Longest first, so that no part of a secret survives because it contains another.
        self._forms = sorted({*self._forms, *forms}, key=len, reverse=True)

    def redact(self, text: str, *, also: str | None = None) -> str:
        """`also` is a secret that belongs to this one call, and is not kept."""
        if also:
            passing = Redactor()
            passing.add(also.strip())
            text = passing.redact(text)
        for form in self._forms:
            if form in text:
                text = text.replace(form, REDACTED)
        return text
