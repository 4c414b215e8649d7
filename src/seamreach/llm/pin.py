"""What ties a request to the one deployment that stores the things that it names."""

from typing import NamedTuple

LOST_THREAD = {"details": {"error_code": "thread_not_found"}}
"""The fields of the error on which Anthropic's SDK sends its whole history again."""


class Pin(NamedTuple):
    """The gateway sets this on a request, and the router then asks that deployment first."""

    provider: str
    model: str | None
    """The `provider/model` that wrote the stored history, which is asked if the route has it."""
    tokens: int
    """How long the stored history is, by the provider's last count."""
    is_binding: bool = True
    """Whether there is no fallback. False where the request still makes sense without what it names."""
