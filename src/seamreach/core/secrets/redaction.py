"""Removes known secret values, in the encodings that they travel in, from rendered text."""

import html
import json
import re
import threading
from base64 import b64encode
from collections.abc import Hashable
from typing import Any
from urllib.parse import quote, quote_plus

REDACTED = "[redacted]"
# Replacing anything shorter wherever it occurs would garble ordinary text, so its surroundings count too.
MIN_LENGTH = 8
MIN_SHORT_LENGTH = 4
KEPT_PER_OWNER = 4
KEPT_WITHOUT_OWNER = 1024
# Up to here, looking for each form in turn is as quick as one pass of an automaton, and nothing has to be built.
MAX_LOOSE_FORMS = 24

KEY_PREFIX = "srkey_"
"""Starts every stored key. Only their hashes are kept, so they are recognised by their shape."""
_STORED_KEY = re.compile(KEY_PREFIX + "[0-9a-f]{64}")
_ESCAPE = re.compile("%[0-9A-F]{2}")
_WORD_START = re.compile(r"(?:(?<![A-Za-z0-9])|\\[nrt]|%[0-9A-Fa-f]{2})\Z")
_LABEL = re.compile(
    r"""(?:bearer |://[^/:]*:|(?:key|token|secret|pass|password|pwd)[\\"']*\s*[=:]\s*[\\"']*)\Z""", re.I
)
_LOOK_BACK = 80
_URL_SAFE = str.maketrans("+/", "-_")


class Redactor:
    """Its cost follows the length of the text, and not the number of secrets. Any thread may use it."""

    def __init__(self) -> None:
        self._held: dict[Hashable, dict[str, set[str]]] = {}
        # An automaton for most forms, and those that came since it was built. None while it must be built again.
        self._search: tuple[Any, tuple[str, ...]] | None = (None, ())
        self._changing = threading.RLock()

    def add(self, value: str, *, owner: Hashable = None) -> None:
        """An `owner` is something that rotates. Only its latest values are kept, and it displaces nobody else's."""
        if value in self._held.get(owner, ()) or len(value) < MIN_SHORT_LENGTH:
            return
        with self._changing:
            held = self._held.setdefault(owner, {})
            forms = held[value] = _forms(value)
            if len(held) > (KEPT_WITHOUT_OWNER if owner is None else KEPT_PER_OWNER):
                del held[next(iter(held))]
            if self._search is not None:
                automaton, loose = self._search
                loose = tuple(forms.union(loose))
                self._search = (automaton, loose) if len(loose) <= MAX_LOOSE_FORMS else None

    def redact(self, text: str, *, also: str | None = None) -> str:
        """`also` is a secret that belongs to this one call, and is not kept."""
        automaton, loose = self._search or self._build()
        if also and len(also := also.strip()) >= MIN_SHORT_LENGTH:
            loose = (*loose, *_forms(also))
        # CPython skips through a text far faster for a short needle.
        found = [form for form in loose if form[:MIN_LENGTH] in text and form in text] if loose else []
        if automaton is not None:
            found += automaton.find_matches_as_strings(_encodable(text), overlapping=True)
        if found:
            # Longest first, so that no part of a secret survives because it contains another.
            for form in sorted(set(found), key=len, reverse=True):
                text = text.replace(form, REDACTED) if len(form) >= MIN_LENGTH else _without_short(text, form)
        return _STORED_KEY.sub(REDACTED, text) if KEY_PREFIX in text else text

    def _build(self) -> tuple[Any, tuple[str, ...]]:
        from ahocorasick_rs import AhoCorasick

        with self._changing:
            every = {form for held in self._held.values() for forms in held.values() for form in forms}
            search = self._search = AhoCorasick(every), ()
        return search


def _without_short(text: str, form: str) -> str:
    """`hunter2` goes wherever it stands alone. A plain word or number goes only where it is called a credential."""
    before = _WORD_START if not form.isalpha() and any(map(str.isalpha, form)) else _LABEL

    def replace(found: re.Match[str]) -> str:
        return REDACTED if before.search(text, max(0, found.start() - _LOOK_BACK), found.start()) else form

    return re.sub(f"{re.escape(form)}(?![A-Za-z0-9])", replace, text)


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def _forms(value: str) -> set[str]:
    value = _encodable(value)
    in_json = {json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    in_json |= {form.replace("/", "\\/") for form in in_json}
    in_url = {quote(value), quote(value, safe=""), quote_plus(value), quote_plus(value, safe="/?:@!$'()*,")}
    in_base64 = {b64encode(value.encode()).decode()}
    for offset in range(3):  # wherever it starts in what was encoded: the characters that depend on the value alone
        shifted = bytes(offset) + value.encode()
        in_base64.add(b64encode(shifted).decode()[(offset * 4 + 2) // 3 : len(shifted) * 4 // 3])
    return {
        value,
        repr(value)[1:-1],
        repr(value.encode())[2:-1],
        html.escape(value),
        *in_json,
        *(json.dumps(form, ensure_ascii=False)[1:-1] for form in in_json),  # JSON inside a JSON string
        *in_url,
        *(_ESCAPE.sub(lambda escape: escape[0].lower(), form) for form in in_url),
        *in_base64,
        *(form.translate(_URL_SAFE) for form in in_base64),
    }
