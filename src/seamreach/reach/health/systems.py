"""The live state of every connector. It outlives a change of config."""

from seamreach.reach.catalog import Catalog
from seamreach.reach.resources import Resources


class Systems:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def apply(self, catalog: Catalog) -> None:
        pass
