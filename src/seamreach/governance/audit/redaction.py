"""Removes secrets from JSON text, which stays valid JSON."""

from collections.abc import Callable
from typing import Any

from seamreach.core import exact_json


def redact_json(text: str, redact: Callable[[str], str]) -> str:
    """Returns `text` itself unless it holds a secret, so that clean JSON is never rewritten."""
    # Other encoders may spell a secret with escapes that ours does not use.
    is_escaped = "\\" in text and ("\\u" in text or "\\/" in text)
    plain = exact_json.encode(exact_json.decode(text)).decode() if is_escaped else text
    if redact(plain) == plain:
        return text
    return exact_json.encode(_redact_value(exact_json.decode(text), redact)).decode()


def _redact_value(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {redact(key): _redact_value(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_value(item, redact) for item in value]
    if isinstance(value, str | int | float) and (clean := redact(str(value))) != str(value):
        return clean
    return value
