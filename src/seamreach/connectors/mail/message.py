"""Writes a message's bytes, so that what an agent gave is read back as the same text."""

import re
from base64 import encodebytes
from collections.abc import Mapping, Sequence
from email.header import Header
from email.utils import formatdate

from seamreach.connectors.mail.addresses import Mailbox

MAX_LINE_BYTES = 900  # SMTP allows 998
_PLAIN = re.compile(r"[ -~]{0,200}")


def compose(mailboxes: Mapping[str, Sequence[Mailbox]], *, subject: str, text: str, message_id: str) -> bytes:
    """`mailboxes` are the address headers, by name."""
    # Not left to EmailMessage: it decodes "=?…?=" in a value, and some versions then write out the line breaks in it.
    headers = {name: ",\r\n ".join(map(_mailbox, listed)) for name, listed in mailboxes.items() if listed} | {
        "Subject": _encoded(subject) or subject,
        "Date": formatdate(usegmt=True),
        "Message-ID": message_id,
        "Auto-Submitted": "auto-generated",
    }
    encoding, body = _body(text)
    headers |= {
        "MIME-Version": "1.0",
        "Content-Type": 'text/plain; charset="utf-8"',
        "Content-Transfer-Encoding": encoding,
    }
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode("ascii") + b"\r\n" + body


def _body(text: str) -> tuple[str, bytes]:
    """The transfer encoding, and the body in it."""
    lines = text.encode().splitlines()
    plain = b"\r\n".join(lines) + b"\r\n"
    if plain.isascii() and b"\0" not in plain and all(len(line) <= MAX_LINE_BYTES for line in lines):
        return "7bit", plain
    return "base64", encodebytes(plain).replace(b"\n", b"\r\n")


def _mailbox(mailbox: Mailbox) -> str:
    name, address = mailbox
    # On one line, as some readers put a space where a name was folded.
    phrase = _encoded(name, line_chars=900) or f'"{name}"'
    return f"{phrase} <{address}>" if name else address


def _encoded(text: str, *, line_chars: int = 76) -> str | None:
    """None for text that can stand in a header as it is."""
    if _PLAIN.fullmatch(text) and "=?" not in text:
        return None
    return Header(text, "utf-8", header_name="Subject").encode(maxlinelen=line_chars, linesep="\r\n")
