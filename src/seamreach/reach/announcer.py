"""Tells people, by webhook, what needs them."""

from typing import Any

from seamreach.reach.resources import Resources
from seamreach.reach.writes.settings import NotifySettings


class Announcer:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def apply(self, settings: NotifySettings) -> None:
        pass

    def announce(self, event: str, text: str, **fields: Any) -> None:
        """Never waits and never raises."""
