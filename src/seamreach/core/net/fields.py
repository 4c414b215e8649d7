"""Checks and parsers for URLs and header values."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from yarl import URL

from seamreach.core.errors import ConfigError, KeyPath

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


def base_url(text: str, path: KeyPath) -> URL:
    """Parses a base URL from the config, without its trailing slash. The error never quotes it: it may hold a key."""
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("expected a URL that starts with http:// or https://, such as https://example.com/v1.", path)
    if url.user or url.password:
        raise ConfigError("a URL must not hold a user name or password. Give the credential as a secret.", path)
    return url.with_path(url.raw_path.rstrip("/"), encoded=True, keep_query=True)


def is_header_value(text: str) -> bool:
    return _CONTROL.search(text) is None


def retry_after_ms(headers: Mapping[str, str]) -> int | None:
    """The wait that a response asks for. `headers` must ignore case, or have lower-case names."""
    if (milliseconds := _duration(headers.get("retry-after-ms"))) is not None:
        return math.ceil(milliseconds)
    text = headers.get("retry-after", "")
    seconds = _duration(text)
    if seconds is None and (date := parsedate_tz(text)):
        try:
            seconds = max(0.0, mktime_tz(date) - time.time())
        except (OverflowError, ValueError):
            return None
    return None if seconds is None else math.ceil(round(seconds * 1000, 3))


def _duration(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if 0 <= number < 1e12 else None
