"""Whether the name of a variable, header or parameter suggests that its value is a secret."""

import re

_SECRET_NAME = re.compile(
    r"key|token|secret|passw|pwd|auth|credential|cookie|dsn|(\b|_)(pat|pass)(\b|_)", re.IGNORECASE
)
_SETTING_NAME = re.compile(
    r"(\b|_)(mode|type|method|enabled|required|ttl|timeout|limit|file|path|dir|name|author|max_tokens)$", re.IGNORECASE
)


def may_name_a_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def names_a_secret(name: str) -> bool:
    """Not if it is only about one, as `AUTH_MODE` is: redacting an ordinary setting would garble results."""
    return may_name_a_secret(name) and not _SETTING_NAME.search(name)
