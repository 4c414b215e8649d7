"""A system's own words, made fit for an error's message."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from seamreach.connector_api import redact_json

MAX_DETAIL_CHARS = 1_000

Redact = Callable[[str], str]


def as_detail(text: str, redact: Redact) -> str:
    with suppress(msgspec.DecodeError, RecursionError):
        text = redact_json(text, redact)
    return redact(text).strip()[:MAX_DETAIL_CHARS]  # in this order, as a cut could leave half of a secret
