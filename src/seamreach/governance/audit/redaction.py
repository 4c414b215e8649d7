"""Removes secrets from JSON text, which stays valid JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from seamreach.core import exact_json

_QUOTING_FIELDS = {"params", "result", "data", "message", "details", "detail"}


@dataclass(slots=True)
class RecordRedaction:
    """Redacts a document of the gateway's own, such as a record, a stored write or a snapshot.

    Weak secrets leave only the fields that quote a caller or a system. So the password `postgres` does not take the
    name of the connector `postgres` out of its records.
    """

    strong: Callable[[str], str]
    every: Callable[[str], str]

    def __call__(self, text: str) -> str:
        return self.every(text)


def redact_json(text: str, redact: Callable[[str], str]) -> str:
    """Returns `text` itself unless it holds a secret, so that clean JSON is never rewritten."""
    # Other encoders may spell a secret with escapes that ours does not use.
    is_escaped = "\\" in text and ("\\u" in text or "\\/" in text)
    plain = exact_json.encode(exact_json.decode(text)).decode() if is_escaped else text
    if redact(plain) == plain:
        return text
    return exact_json.encode(_redact_value(exact_json.decode(text), redact)).decode()


def _redact_value(value: Any, redact: Callable[[str], str]) -> Any:
    here, in_quotes = (redact.strong, redact.every) if isinstance(redact, RecordRedaction) else (redact, redact)
    if isinstance(value, dict):
        return {
            here(key): _redact_value(item, in_quotes if key in _QUOTING_FIELDS else redact)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_redact_value(item, redact) for item in value]
    if isinstance(value, str | int | float) and (clean := here(str(value))) != str(value):
        return clean
    return value
