"""Tool names and call ids that a target accepts. A rewrite depends only on its input, so prompts stay cacheable."""

import re
from hashlib import sha256

from seamreach.llm.dialect import Dialect

_PORTABLE = re.compile(r"[A-Za-z0-9_-]+")
_NOT_PORTABLE = re.compile(r"[^A-Za-z0-9_-]|^(?=[0-9-])")
MAX_NAME_LENGTH = 64
PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
"""Gemini refuses a name that opens with a digit or a dash."""


def portable_name(name: str) -> str:
    if PORTABLE_NAME.fullmatch(name):
        return name
    return f"{_NOT_PORTABLE.sub('_', name)[: MAX_NAME_LENGTH - 9]}_{_digest(name)[:8]}"


def accepts_call_id(call_id: str, dialect: Dialect) -> bool:
    if dialect.call_id_alphanumeric:
        return len(call_id) == dialect.call_id_length and call_id.isascii() and call_id.isalnum()
    return len(call_id) <= dialect.call_id_length and _PORTABLE.fullmatch(call_id) is not None


def derived_call_id(seed: str, dialect: Dialect) -> str:
    if dialect.call_id_alphanumeric or dialect.call_id_length < 29:
        return _digest(seed)[: dialect.call_id_length]
    return f"call_{_digest(seed)[:24]}"


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()
