"""Work that no call starts: retention, and noticing writes that a crash left unsettled."""

from seamreach.reach.resources import Resources
from seamreach.reach.writes.settings import RetentionSettings


class Upkeep:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def apply(self, settings: RetentionSettings) -> None:
        pass
