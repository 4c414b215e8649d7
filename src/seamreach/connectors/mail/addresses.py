"""Reads one mailbox strictly, into the one spelling that is both checked and sent."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import idna

MAX_ADDRESS_CHARS = 254
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_NAMED = re.compile(r'(?:"([^"\\@<>]*)"\s*|([^"\\@<>]*))<([^<>]*)>')
# No quotes, % or !: relays read those as a route to another domain.
_LOCAL_PART = re.compile(r"[\w#$&'*+/=^`{|}~-]+(\.[\w#$&'*+/=^`{|}~-]+)*", re.ASCII)


class Mailbox(NamedTuple):
    name: str
    address: str

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]


def mailbox(text: str) -> Mailbox:
    """Raises `ValueError` for anything but `user@domain` or `Name <user@domain>`."""
    text = text.strip()
    named = _NAMED.fullmatch(text)
    name, address = (named[1] or named[2] or "", named[3]) if named else ("", text)
    local, _, domain = address.strip().partition("@")
    if _LOCAL_PART.fullmatch(local) and not CONTROL.search(text) and (domain := ascii_domain(domain)):
        found = Mailbox(name.strip(), f"{local}@{domain}")
        if len(found.address) <= MAX_ADDRESS_CHARS:
            return found
    raise ValueError(f"{text[:80]!r} is not one address. Write each as user@example.com or Name <user@example.com>")


def ascii_domain(text: str) -> str:
    """The domain as DNS has it, or nothing if it is not one."""
    try:
        domain = idna.encode(text, uts46=True).decode()
    except UnicodeError:
        return ""
    return "" if domain.endswith(".") else domain


class Domains:
    """`example.com` is that domain alone, `*.example.com` is those below it, and `*` is any."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact: set[str] = set()
        self._endings: list[str] = []
        for pattern in patterns:
            if pattern == "*":
                self._endings.append("")
            elif not (domain := ascii_domain(pattern.removeprefix("*.").removeprefix("@"))):
                raise ValueError(f'"{pattern}" is not a domain. Write example.com, *.example.com or "*"')
            elif pattern.startswith("*."):
                self._endings.append(f".{domain}")
            else:
                self._exact.add(domain)

    def __contains__(self, domain: str) -> bool:
        return domain in self._exact or domain.endswith(tuple(self._endings))
