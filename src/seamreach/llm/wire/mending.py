"""Rescues JSON whose strings are not valid Unicode.

Servers written in UTF-16 languages can split a surrogate pair over two events, and byte-level tokenizers can
end an event inside a character.
"""

import re

_ESCAPE = re.compile(
    rb"\\u(?:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<high>d[89ab][0-9a-f]{2})|(?P<low>d[c-f][0-9a-f]{2}))|\\.",
    re.IGNORECASE,
)


class Mender:
    def __init__(self) -> None:
        self._held = b""

    def mend(self, payload: bytes) -> bytes:
        """Moves a pair's first half to the event that has the second. Anything else becomes U+FFFD."""
        earlier, self._held = self._held, b""

        def replace(escape: re.Match[bytes]) -> bytes:
            if escape["high"] and escape.string.startswith(b'"', escape.end()):
                self._held = escape[0]
                return b""
            if escape["low"] and earlier:
                return earlier + escape[0]
            return b"\\ufffd" if escape["high"] or escape["low"] else escape[0]

        return _ESCAPE.sub(replace, payload.decode(errors="replace").encode())
